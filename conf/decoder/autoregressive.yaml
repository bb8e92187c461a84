_target_: dllm_bench.decoders.autoregressive.Autoregressive
temperature: 0.0  # 0 is greedy; top_p and top_k apply above it
