# OBA (arXiv 2610.19510), Table 1. The paper's prompts are unknown to us; ours are 0-shot.
presets:
  - set: {gen_length: 4096, stop_at_eos: true}
