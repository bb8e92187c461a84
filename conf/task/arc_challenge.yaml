defaults:
  - lm_eval
  - _self_

name: arc_challenge
presets:
  - set: {gen_length: 64}
