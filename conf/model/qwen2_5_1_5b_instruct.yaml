source: Qwen/Qwen2.5-1.5B-Instruct
kind: autoregressive
decoder: autoregressive
