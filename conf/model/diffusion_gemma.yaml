source: google/diffusiongemma-26B-A4B-it
kind: uniform
thinking: false
protocol: oba
decoder: vanilla
