defaults:
  - lm_eval
  - _self_

name: winogrande
presets:
  - set: {gen_length: 64}
