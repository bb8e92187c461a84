_target_: dllm_bench.decoders.adablock.AdaBlock
block_length: 32
delimiter_threshold: 0.3
threshold: 0.9
cache: none  # or prefix, dual
