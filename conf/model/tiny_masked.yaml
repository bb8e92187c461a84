source: builtin:tiny_masked
protocol: tiny
