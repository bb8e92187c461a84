defaults:
  - lm_eval
  - _self_

name: truthfulqa_mc1
presets:
  - set: {gen_length: 64}
