# The root of every run. docs/configuration.md explains the keys.
defaults:
  - hydra/dllm_bench
  - model: tiny_masked
  - decoder: fast_dllm  # unless the model's file names another
  - task: running_totals
  - protocol: eb_decode  # unless the model's file names another
  - judge: gemini
  - _self_

gen_length: 256
stop_at_eos: false
batch_size: 1
full_batch: false  # true: keep the batch full to the last item, and report on scaling
seed: 0
data_seed: null  # of the items and shots; null: the seed
limit: null
baseline: vanilla
baseline_model: null  # a model, or peer; null: each run's own model
trace_items: null  # null: one item in 16, and at most 8
data_root: null
output_dir: results/runs

# Where and how long the command runs, and where it logs. None of these changes an answer.
hours: null  # null: until all is done
workers: null  # null: one for each GPU
ray:
  address: null
  gpus_per_worker: null
  patience: 600
wandb:
  mode: auto
  project: null
  entity: null
  group: null
  samples: false  # true: also log prompts and answers

# What a job returns to a search, such as Optuna's.
objective:
  metric: accuracy  # a column of summary.csv, or a list of them
  accuracy_tolerance: null  # the points of accuracy that may be lost against the baseline
