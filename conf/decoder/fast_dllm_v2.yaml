_target_: dllm_bench.decoders.fast_dllm_v2.FastDllmV2
block_length: null  # the checkpoint's
sub_block_length: 8
threshold: 0.9  # 1 fills one token a pass
block_cache: false
knob: {option: threshold, values: [0.5, 0.7, 0.8, 0.9, 0.95, 1]}
presets:
  - when: {model: [sdar_1_7b, sdar_4b, sdar_8b]}
    set: {decoder.sub_block_length: 4}
