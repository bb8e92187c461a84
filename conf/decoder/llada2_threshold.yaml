_target_: dllm_bench.decoders.llada2_threshold.Llada2Threshold
block_length: null  # the checkpoint's
threshold: 0.95
eos_early_stop: true  # stop after the block that holds the end token
cache: prefix  # or none, which gives the same tokens
knob: {option: threshold, values: [0.5, 0.7, 0.8, 0.9, 0.95, 0.99]}
