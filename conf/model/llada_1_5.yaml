source: GSAI-ML/LLaDA-1.5
kind: masked
