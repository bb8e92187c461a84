_target_: dllm_bench.decoders.dpad.DPad
block_length: 32
window: 256  # no mask further than this after the block is kept
sigmas: 4
scale: 2
dropout_seed: 0
threshold: null  # null: one token a pass
cache: none  # or prefix, dual
early_stop: true
knob: {option: threshold, values: [0.5, 0.7, 0.8, 0.9, 0.99]}
presets:
  # The authors' settings for LLaDA-8B-Instruct.
  - when: {model: [llada_8b_instruct, llada_1_5], task: humaneval}
    set: {decoder.window: 512, decoder.sigmas: 3, decoder.scale: 2.3}
  - when: {model: [llada_8b_instruct, llada_1_5], task: mbpp}
    set: {decoder.window: 128, decoder.sigmas: 3, decoder.scale: 2.3}
