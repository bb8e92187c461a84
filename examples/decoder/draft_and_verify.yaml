_target_: draft_and_verify.DraftAndVerify
knob: {option: drafts, values: [2, 4, 8]}
presets:
  # Vanilla's options on Dream.
  - when: {model: [dream_7b_instruct, dream_7b_base]}
    set: {decoder.block_length: null, decoder.rank: entropy, decoder.schedule: timestep}
  - when: {model: [fast_dllm_v2_7b, fast_dllm_v2_1_5b]}
    set: {decoder.block_length: 8}
