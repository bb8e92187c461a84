_target_: dllm_bench.decoders.lsp.Lsp
min_share: 0.25
max_share: 0.5
when_unreachable: shorter  # or lower_bound
snap: true
snap_window: 16
min_length: 1
fixed_length: null
scattered: false
cache: prefix  # or none
