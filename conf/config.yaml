# The root of every run. docs/configuration.md explains the keys.
defaults:
  - model: tiny_masked
  - decoder: fast_dllm
  - task: running_totals
  - protocol: eb_decode  # unless the model names another
  - judge: gemini
  - _self_

gen_length: 256
stop_at_eos: false
batch_size: 1
seed: 0
data_seed: null  # of the items and shots; null: the seed
limit: null
baseline: vanilla
trace_items: null  # null: one item in 16, and at most 8
data_root: null
output_dir: results/runs
