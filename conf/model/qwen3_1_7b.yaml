source: Qwen/Qwen3-1.7B
kind: autoregressive
decoder: autoregressive
thinking: false
