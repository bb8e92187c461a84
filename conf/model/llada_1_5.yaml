source: GSAI-ML/LLaDA-1.5
kind: masked
peer: llama_3_1_8b_instruct
presets:
  - when: {decoder: eb_decode}
    set: {decoder.min_block: 16}
