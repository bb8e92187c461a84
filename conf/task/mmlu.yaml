defaults:
  - lm_eval
  - _self_

name: mmlu
presets:
  - set: {gen_length: 64}
