source: GSAI-ML/LLaDA-8B-Instruct
kind: masked
peer: llama_3_1_8b_instruct
