source: builtin:tiny_masked
kind: masked
peer: smollm2_135m
protocol: tiny
