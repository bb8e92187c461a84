# A causal LM with a chat template, loaded in this process.
backend: transformers
model: Qwen/Qwen2.5-7B-Instruct
