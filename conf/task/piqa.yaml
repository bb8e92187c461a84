defaults:
  - lm_eval
  - _self_

name: piqa
presets:
  - set: {gen_length: 64}
