source: builtin:tiny_masked
kind: masked
protocol: tiny
