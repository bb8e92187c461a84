_target_: dllm_bench.decoders.token_editing.TokenEditing
block_length: null  # the checkpoint's
# The model card's quality mode. Its speed mode is 0.5 and 0.
threshold: 0.7
edit_threshold: 0.5
max_post_steps: 16
eos_early_stop: true  # stop after the block that holds the end token
cache: prefix  # or none, which gives the same tokens
knob: {option: threshold, values: [0.3, 0.5, 0.7, 0.9, 0.99]}
