source: Qwen/Qwen3-4B
kind: autoregressive
decoder: autoregressive
thinking: false
