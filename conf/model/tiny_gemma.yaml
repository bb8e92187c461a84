source: builtin:tiny_gemma
kind: uniform
protocol: tiny
decoder: vanilla
