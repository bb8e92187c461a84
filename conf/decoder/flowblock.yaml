_target_: dllm_bench.decoders.flowblock.FlowBlock
window: 2
gate: 0.6  # the code tasks set 0.8
# On a block-causal model, with the other options of token_editing. On code, LLaDA-2's files set
# the thresholds to 0.7 and 0.5.
block_length: null  # the checkpoint's
threshold: 0.5
edit_threshold: 0.0
knob:
  option: entropy_bound
  values: [0.01, 0.1, 1, 10]
  block_causal: {option: threshold, values: [0.3, 0.5, 0.7, 0.9, 0.99]}
