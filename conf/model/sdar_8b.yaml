source: JetLM/SDAR-8B-Chat
kind: block_causal
protocol: flowblock
decoder: sdar
presets:
  # On this model, vanilla is the authors' static decoding.
  - set: {baseline: vanilla}
