_target_: dllm_bench.decoders.flowblock.FlowBlock
window: 2
gate: 0.6  # the code tasks set 0.8
