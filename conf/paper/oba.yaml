# One Block Ahead, arXiv 2610.19510. docs/reproducing.md explains the keys.
table1: &table1
  title: OBA, Table 1
  set: {protocol: oba}
  models: {DiffusionGemma: diffusion_gemma}
  tasks:
    GSM8K: {task: gsm8k}
    MATH500: {task: math500}
    HumanEval: {task: humaneval}
    MBPP: {task: mbpp}
    MMLU: {task: mmlu, set: {limit: 1000}}  # the paper has 4,736 items over all ten
  seeds: [0, 1, 2]
  methods:
    Native (C=256): {decoder: vanilla}
    Native (C=512): {decoder: vanilla, decoder.canvas_length: 512}
    FlowBlock (W=2): {decoder: flowblock}
    OBA: {decoder: oba}
  mean: true
  mean_unlike: our mean is not of the paper's ten benchmarks
  denoising_only: true
  columns: [tpf, tps, speedup, accuracy, alpha_fit, r]
  figures: [accuracy_tpf, accuracy_tps, alpha_r, promoted_stability]
  notes:
    - >-
      Published: arXiv 2610.19510, through a summary: means of ten benchmarks on a GB300, with
      quantised weights. Of the ten we know only GSM8K and MMLU, so our means are not the paper's.
      Our MMLU is a seeded sample of 1,000 items.
    - OBA is written from that summary, and FlowBlock is the adaptation in its Appendix F.
  tiny: &tiny
    models: {tiny_gemma: tiny_gemma}
    tasks: {Running totals: {task: running_totals}}
    set: {protocol: tiny, limit: 50, batch_size: 50, trace_items: 1}
    speed_items: 16
    methods:
      Native (C=16): {decoder: vanilla}
      Native (C=32): {decoder: vanilla, decoder.canvas_length: 32}
      FlowBlock (W=2): {decoder: flowblock}
      OBA: {decoder: oba}
    notes:
      - tiny_gemma was trained on stale and paired blocks too, which prepares it for OBA.
  published:
    Mean:
      Native (C=256): [[15.64, 2375, 1.000, 84.07, null, 1.00]]
      Native (C=512): [[16.67, null, 0.586, null, null, 1.84]]
      FlowBlock (W=2): [[null, null, 1.045, 83.43, null, null]]
      OBA: [[22.25, 2761, 1.163, 82.70, 0.54, 1.26]]

ablations:
  <<: *table1
  title: OBA, ablations
  methods: &ablations
    Native: {decoder: vanilla}
    Tokens: {decoder: oba, decoder.promote: tokens}
    Tokens, signal: {decoder: oba, decoder.promote: signal}
    Tokens, signal, time: {decoder: oba}
    No signal: {decoder: oba, decoder.warm_up_signal: false}
    Dense mask: {decoder: oba, decoder.mask: dense}
    FlowBlock (W=4): {decoder: flowblock, decoder.window: 4}
  figures: [alpha_r, promoted_stability]
  tiny:
    <<: *tiny
    methods: *ablations
  published:
    Mean:
      Native: [[15.64, 2375, 1.000, 84.07, null, 1.00]]
      Tokens: [[null, null, null, null, 0.25, 1.26]]
      Tokens, signal: [[null, null, null, null, 0.41, 1.26]]
      Tokens, signal, time: [[22.25, 2761, 1.163, 82.70, 0.54, 1.26]]
      No signal: [[null, null, 0.801, null, null, null]]
      Dense mask: [[20.05, null, 0.791, 80.29, 0.38, 1.70]]

# Each compares our own runs, and the tolerances are ours. docs/reproducing.md explains the keys.
claims:
  - claim: OBA has a higher TPF than native on every benchmark
    published: 42.3% higher in the mean
    tests:
      - {metric: tpf, method: OBA, against: baseline, above: 1}
  - claim: α exceeds r − 1, and throughput rises
    published: α is 0.54 against 0.26, and throughput rises by 16.3%
    tests:
      # α cannot be fitted to answers of one block, so MMLU's letters are left out of it.
      - &fitted
        metric: break_even_margin_fit
        method: OBA
        above: 0
        over: mean
        tasks: [GSM8K, MATH500, HumanEval, MBPP]
        tiny: {tasks: [Running totals]}
      - {metric: tps, method: OBA, against: baseline, above: 1, over: mean}
  - claim: α rises as promotion keeps the tokens, then the signal, then the time
    published: 0.25, 0.41 and 0.54
    tests:
      - &rises {<<: *fitted, table: ablations, metric: alpha_fit, method: "Tokens, signal", against: Tokens}
      - {<<: *rises, method: "Tokens, signal, time", against: "Tokens, signal"}
  - claim: OBA is faster than FlowBlock, and a block of 512 is slower than native
    published: against native, OBA +16.3%, FlowBlock +4.5% and the block of 512 −41.4%
    tests:
      - {metric: tps, method: OBA, against: FlowBlock (W=2), above: 1, over: mean}
      - metric: tps
        method: Native (C=512)
        against: baseline
        below: 1
        over: mean
        tiny: {method: Native (C=32)}
  - claim: The dense mask misses the break-even
    published: α is 0.38 against an r − 1 of 0.70
    tests:
      - {<<: *fitted, table: ablations, method: Dense mask, above: null, below: 0}
  - claim: OBA costs at most 2 points of accuracy
    published: 1.37 points
    tests:
      - {metric: accuracy, method: OBA, against: baseline, above: -2, over: mean}
