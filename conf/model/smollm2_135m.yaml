source: HuggingFaceTB/SmolLM2-135M-Instruct
kind: autoregressive
decoder: autoregressive
