_target_: dllm_bench.decoders.oba.Oba
promote: time  # tokens; signal (and tokens); time (and both)
warm_up_signal: true
mask: block_causal  # or dense
