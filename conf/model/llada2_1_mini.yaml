source: inclusionAI/LLaDA2.1-mini
kind: block_causal
peer: qwen3_8b  # we cannot run Ling-mini-2.0, its own base
protocol: flowblock
decoder: token_editing
presets:
  - when: {decoder: flowblock, task: [humaneval, mbpp]}
    set: {decoder.threshold: 0.7, decoder.edit_threshold: 0.5}
