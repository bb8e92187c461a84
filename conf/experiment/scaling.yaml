# @package _global_
# Whether a decoder's lead survives larger batches and longer answers. Add model=, task= and
# decoder=A,B. The model's baseline runs too, and so does its autoregressive peer if it has one.
full_batch: true
baseline_model: peer
limit: 16
trace_items: 0
output_dir: results/runs/scaling

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      gen_length: 64,128,256
      batch_size: 1,4,16,32
