# EB-Decode (arXiv 2609.16450), Table 1. The decoders' own defaults are the paper's:
# blocks of 32, threshold 0.9, no cache, greedy.
presets:
  - set: {gen_length: 512, stop_at_eos: false}
