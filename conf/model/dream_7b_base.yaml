defaults:
  - dream_7b_instruct
  - _self_

source: Dream-org/Dream-v0-Base-7B
chat_template: false
