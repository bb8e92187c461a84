source: google/diffusiongemma-26B-A4B-it
kind: uniform
peer: qwen3_4b  # about as many active parameters; we cannot run Gemma 4, its own base
thinking: false
protocol: oba
decoder: vanilla
