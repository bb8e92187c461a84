defaults:
  - lm_eval
  - _self_

name: gpqa_main_zeroshot
presets:
  - set: {gen_length: 64}
