_target_: dllm_bench.decoders.d2cache.D2Cache
block_length: null  # one block
candidates: 32  # the masks that a pass computes
sigma: 10
rollout_share: 0.1  # 1: every pass is full
fill_gap: 0
rank: certainty  # or confidence
tokens_per_pass: 1
threshold: null  # with one, the authors advise block_length=32 fill_gap=4 rank=confidence
knob: {option: tokens_per_pass, values: [1, 2, 4, 8]}
