source: builtin:tiny_llada2
kind: block_causal
protocol: tiny
decoder: token_editing
