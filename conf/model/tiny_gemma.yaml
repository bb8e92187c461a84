source: builtin:tiny_gemma
kind: uniform
peer: smollm2_135m
protocol: tiny
decoder: vanilla
