_target_: dllm_bench.decoders.sdar.Sdar
block_length: null  # the checkpoint's
denoising_steps: null  # for each block; null: the block length
threshold: 0.9  # 1 is static decoding
knob: {option: threshold, values: [0.5, 0.7, 0.8, 0.9, 0.95, 1]}
