_target_: dllm_bench.decoders.vanilla.Vanilla
# On a masked or block-causal model:
block_length: 32  # null: one block
steps: null  # over the whole canvas; null: as tokens_per_step says
tokens_per_step: 1
rank: confidence  # or entropy, margin
schedule: even  # or timestep
# On DiffusionGemma:
canvas_length: null  # null: the checkpoint's, as for the sampler's other settings
knob:
  option: tokens_per_step
  values: [1, 2, 4, 8]
  uniform: {option: entropy_bound, values: [0.01, 0.1, 1, 10]}
