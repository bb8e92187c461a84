source: Qwen/Qwen2.5-7B-Instruct
kind: autoregressive
decoder: autoregressive
