defaults:
  - sdar_8b
  - _self_

source: JetLM/SDAR-1.7B-Chat
peer: qwen3_1_7b
