# Gated: accept its licence on the hub, and run `hf auth login`.
source: meta-llama/Llama-3.1-8B-Instruct
kind: autoregressive
decoder: autoregressive
