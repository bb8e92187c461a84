source: Dream-org/Dream-v0-Instruct-7B
kind: masked
peer: qwen2_5_7b_instruct
presets:
  # The sampler of Dream's authors.
  - when: {decoder: vanilla}
    set: {decoder.block_length: null, decoder.rank: entropy, decoder.schedule: timestep}
  - set: {decoder.delimiter_threshold: 0.5, decoder.filter_threshold: 0.9}
