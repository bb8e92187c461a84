source: Qwen/Qwen3-8B
kind: autoregressive
decoder: autoregressive
thinking: false
