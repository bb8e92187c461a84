defaults:
  - sdar_8b
  - _self_

source: JetLM/SDAR-4B-Chat
peer: qwen3_4b
