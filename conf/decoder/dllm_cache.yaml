_target_: dllm_bench.decoders.dllm_cache.DllmCache
block_length: 8  # null: one block
steps: null  # over the whole canvas; null: as tokens_per_step says
tokens_per_step: 1
prompt_refresh_every: 100
answer_refresh_every: 7
update_ratio: 0.25  # the share of the canvas that each layer computes between refreshes
knob: {option: answer_refresh_every, values: [1, 2, 4, 16]}
presets:
  # The authors' scripts for LLaDA-8B-Instruct.
  - when: {model: [llada_8b_instruct, llada_1_5], task: gsm8k}
    set: {decoder.prompt_refresh_every: 50}
  - when: {model: [llada_8b_instruct, llada_1_5], task: math500}
    set: {decoder.block_length: 256, decoder.prompt_refresh_every: 50, decoder.answer_refresh_every: 1}
  - when: {model: [llada_8b_instruct, llada_1_5], task: humaneval}
    set: {decoder.block_length: 32, decoder.prompt_refresh_every: 50, decoder.answer_refresh_every: 8}
  - when: {model: [llada_8b_instruct, llada_1_5], task: mbpp}
    set: {decoder.block_length: 32, decoder.answer_refresh_every: 5}
