source: GSAI-ML/LLaDA-1.5
kind: masked
presets:
  - when: {decoder: eb_decode}
    set: {decoder.min_block: 16}
