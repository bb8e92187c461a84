defaults:
  - dream_7b_instruct
  - _self_

source: Dream-org/Dream-v0-Base-7B
peer: qwen2_5_7b_base
chat_template: false
