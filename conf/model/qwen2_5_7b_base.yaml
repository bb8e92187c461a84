source: Qwen/Qwen2.5-7B
kind: autoregressive
decoder: autoregressive
chat_template: false
