# Any Hugging Face masked LM: choose another with model.source=
source: answerdotai/ModernBERT-base
kind: masked
peer: smollm2_135m
