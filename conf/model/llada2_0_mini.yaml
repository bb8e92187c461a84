# The network of LLaDA-2.1, but not trained to edit its tokens.
source: inclusionAI/LLaDA2.0-mini
kind: block_causal
peer: qwen3_8b  # we cannot run Ling-mini-2.0, its own base
protocol: flowblock
decoder: llada2_threshold
presets:
  - when: {decoder: [llada2_threshold, token_editing]}
    set: {baseline: llada2_threshold}
  - when: {decoder: flowblock, task: [humaneval, mbpp]}
    set: {decoder.threshold: 0.7, decoder.edit_threshold: 0.5}
