_target_: dllm_bench.decoders.vanilla.Vanilla
# On a masked model:
block_length: 32  # null: one block
steps: null  # over the whole canvas; null: as tokens_per_step says
tokens_per_step: 1
rank: confidence  # or entropy, margin
schedule: even  # or timestep
# On DiffusionGemma:
canvas_length: null  # null: the checkpoint's, as for the sampler's other settings
