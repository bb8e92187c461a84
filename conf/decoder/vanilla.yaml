_target_: dllm_bench.decoders.vanilla.Vanilla
block_length: 32  # null: one block
steps: null  # over the whole canvas; null: as tokens_per_step says
tokens_per_step: 1
rank: confidence  # or entropy, margin
schedule: even  # or timestep
