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
  columns: [tpf, tps, speedup, accuracy, alpha_fit, r, ms_per_pass]
  figures: [accuracy_tpf, accuracy_tps, alpha_r, promoted_stability]
  notes:
    - &source >-
      Published: arXiv 2610.19510, through a summary: means of ten benchmarks on a GB300, with
      quantised weights. Of the ten we know only GSM8K and MMLU, so our means are not the paper's.
      Our MMLU is a seeded sample of 1,000 items.
    - OBA is written from that summary, and FlowBlock is the adaptation in its Appendix F.
    - &table3 >-
      The milliseconds a pass and r are its Table 3. They belong to its authors' kernels, so they
      get no verdict.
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
  stated:  # the paper's figures outside this table, for the forecast
    OBA: {settled_gain: 34.8}
    # Inferred: its margin α − (r − 1) is 0.06, and at most 8% of its passes cost OBA's r.
    FlowBlock (W=2): {alpha_fit: 0.08}
  published:
    Mean:
      Native (C=256): [[15.64, 2375, 1.000, 84.07, null, 1.00, 7.08]]
      Native (C=512): [[16.67, null, 0.586, null, null, 1.84, 13.06]]
      FlowBlock (W=2): [[null, null, 1.045, 83.43, null, null, null]]
      OBA: [[22.25, 2761, 1.163, 82.70, 0.54, 1.26, 8.94]]

ablations:
  <<: *table1
  title: OBA, ablations
  methods: &ablations
    Native: {decoder: vanilla}
    Tokens: {decoder: oba, decoder.promote: tokens}
    Tokens, signal: {decoder: oba, decoder.promote: signal}
    Tokens, signal, time: {decoder: oba}
    No signal: {decoder: oba, decoder.warm_up_signal: false}
    No settling: {decoder: oba, decoder.settle_before_promotion: false}
    Dense mask: {decoder: oba, decoder.mask: dense}
  figures: [alpha_r, promoted_stability]
  notes:
    - *source
    - >-
      The summary says that letting positions settle before promotion makes little difference once
      the signal is kept, and gives no figure or rule. In our reading OBA lets them settle, and "No
      settling" puts noise at every position of the warm-up block after each pass.
    - *table3
  tiny:
    <<: *tiny
    methods: *ablations
  stated:
    No signal: {alpha_fit: 0.0}  # "a warm-up that saves no denoising passes"
  published:
    Mean:
      Native: [[15.64, 2375, 1.000, 84.07, null, 1.00, 7.08]]
      Tokens: [[null, null, null, null, 0.25, 1.26, null]]
      Tokens, signal: [[null, null, null, null, 0.41, 1.26, null]]
      Tokens, signal, time: [[22.25, 2761, 1.163, 82.70, 0.54, 1.26, 8.94]]
      No signal: [[null, null, 0.801, null, null, null, null]]
      Dense mask: [[20.05, null, 0.791, 80.29, 0.38, 1.70, null]]

table4:
  <<: *table1
  title: OBA, Table 4 (FlowBlock's window)
  methods: &windows
    Native: {decoder: vanilla}
    FlowBlock (W=2): {decoder: flowblock}
    FlowBlock (W=3): {decoder: flowblock, decoder.window: 3}
    FlowBlock (W=4): {decoder: flowblock, decoder.window: 4}
  columns: [tpf, tps, speedup, live_1, live_2, live_3, live_4]
  figures: []
  notes:
    - *source
    - >-
      The summary does not list the windows. At each one it has one block live in over 92% of the
      passes, three in at most 0.63%, and a TPF and TPS within 1% of those of W=2.
  tiny:
    <<: *tiny
    methods: *windows
  stated: {}
  published:
    Mean:
      Native: [[15.64, 2375, 1.000, null, null, null, null]]
      FlowBlock (W=2): [[null, null, 1.045, null, null, null, null]]

# Each compares our own runs, and the tolerances are ours. docs/reproducing.md explains the keys.
# The cost of a paired pass, r, belongs to the authors' kernels. So α, which no hardware changes, is
# judged against their r, and this machine's throughput is a claim of its own.
claims:
  - claim: OBA has a higher TPF than native on every benchmark
    published: 42.3% higher in the mean
    tests:
      - {metric: tpf, method: OBA, against: baseline, above: 1}
  - claim: α exceeds the published r − 1
    published: α is 0.54 against 0.26
    tests:
      - &alpha {metric: alpha_fit, method: OBA, above: 0.26, over: mean}
  - claim: α rises as promotion keeps the tokens, the signal, then the time
    published: 0.25, 0.41 and 0.54
    tests:
      - &rises {<<: *alpha, table: ablations, method: "Tokens, signal", against: Tokens, above: 0}
      - {<<: *rises, method: "Tokens, signal, time", against: "Tokens, signal"}
  - claim: At the published r, OBA beats FlowBlock and a block of 512 loses
    published: margins 0.28 and 0.06; TPF 1.07 times, at r = 1.84
    tests:
      # FlowBlock's r is not published, so it is given the lowest possible, which is 1.
      - {<<: *alpha, against: FlowBlock (W=2)}
      - metric: tpf
        method: Native (C=512)
        against: baseline
        below: 1.84
        over: mean
        tiny: {method: Native (C=32)}
  - claim: At its published r, the dense mask misses the break-even
    published: α is 0.38 against an r − 1 of 0.70
    tests:
      - {<<: *alpha, table: ablations, method: Dense mask, above: null, below: 0.7}
  - claim: OBA costs at most 2 points of accuracy
    published: 1.37 points
    tests:
      - {metric: accuracy, method: OBA, against: baseline, above: -2, over: mean}
  - claim: On this machine, OBA has a higher throughput than native
    published: 16.3% higher on a GB300
    tests:
      - {metric: tps, method: OBA, against: baseline, above: 1, over: mean}
  - claim: OBA has 80% of its published gain in TPF
    published: 1.423 times
    tests:
      - {metric: tpf, method: OBA, against: baseline, above: 1.338, over: mean}
  - claim: A promoted block has more settled positions than a fresh one
    published: 39.9% against 5.1%
    tests:
      - {metric: settled_gain, method: OBA, above: 0, over: mean}
  - claim: Without the signal, OBA misses the break-even and loses throughput
    published: 19.9% below native
    tests:
      - {<<: *alpha, table: ablations, method: No signal, above: null, below: 0.26}
      - {table: ablations, metric: tps, method: No signal, against: baseline, below: 1, over: mean}
