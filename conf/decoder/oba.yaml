_target_: dllm_bench.decoders.oba.Oba
promote: time  # tokens; signal (and tokens); time (and both)
warm_up_signal: true
settle_before_promotion: true
mask: block_causal  # or dense
knob: {option: entropy_bound, values: [0.01, 0.1, 1, 10]}
