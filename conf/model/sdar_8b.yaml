source: JetLM/SDAR-8B-Chat
kind: block_causal
peer: qwen3_8b
protocol: sdar
decoder: sdar
presets:
  # On this model, vanilla is the authors' static decoding.
  - set: {baseline: vanilla}
