defaults:
  - sdar_8b
  - _self_

source: JetLM/SDAR-1.7B-Chat
