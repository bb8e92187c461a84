source: Efficient-Large-Model/Fast_dLLM_v2_7B
kind: block_causal
peer: qwen2_5_7b_instruct
protocol: fast_dllm_v2
decoder: fast_dllm_v2
presets:
  - set: {baseline: vanilla}
  # The authors' decoding at a threshold of 1: a token a pass, in sub-blocks of 8.
  - when: {decoder: vanilla}
    set: {decoder.block_length: 8}
