source: GSAI-ML/LLaDA-8B-Instruct
kind: masked
