defaults:
  - lm_eval
  - _self_

name: hellaswag
presets:
  - set: {gen_length: 64}
