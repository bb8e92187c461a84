defaults:
  - fast_dllm_v2_7b
  - _self_

source: Efficient-Large-Model/Fast_dLLM_v2_1.5B
peer: qwen2_5_1_5b_instruct
