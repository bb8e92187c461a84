source: builtin:tiny_llada2
kind: block_causal
peer: smollm2_135m
protocol: tiny
decoder: token_editing
