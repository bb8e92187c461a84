# EB-Decode, arXiv 2609.16450. docs/reproducing.md explains the keys.
table1: &table1
  title: EB-Decode, Table 1
  set: {protocol: eb_decode}
  models:
    LLaDA-8B-Instruct: llada_8b_instruct
    Dream-v0-Instruct-7B: dream_7b_instruct
    LLaDA-1.5: llada_1_5
  tasks:
    HumanEval: {task: humaneval, items: 164}
    MBPP: {task: mbpp, items: 500}
    GSM8K-CoT: &gsm8k {task: gsm8k, items: 1319, score: lm_eval_flexible}
    MATH500-CoT: {task: math500, items: 500}
  methods:
    Vanilla: {decoder: vanilla}
    Fast-dLLM: {decoder: fast_dllm}
    AdaBlock: {decoder: adablock}
    Learn2PD: {decoder: learn2pd}
    LBS: {decoder: eb_decode, decoder.lps: false}
    LBS+LPS: {decoder: eb_decode}
  without: {LLaDA-1.5: [Learn2PD]}
  columns: [tps, speedup, accuracy]
  figures: [accuracy_tpf, accuracy_tps, entropy, acceptance_delay]
  notes:
    - "Published: arXiv 2609.16450, Table 1, with TPS on an H100."
    - >-
      AdaBlock, Learn2PD, LBS and LPS are written from their papers, with routers trained here.
      The wording of the code prompts and vanilla Dream's sampler are our choices.
  tiny: &tiny
    models: {tiny_masked: tiny_masked}
    tasks:
      Running totals: {task: running_totals}
      Sudoku: {task: sudoku}
      Countdown: {task: countdown}
    set: {protocol: tiny}
    speed_items: 32
  stated:  # the paper's figures outside this table, for the forecast
    Vanilla: {delay: 13.4}
    Fast-dLLM: {delay: 2.3, decoder_overhead: 0}
    LBS+LPS: {delay: 0.7, decoder_overhead: 6.21}
  published:
    HumanEval:
      Vanilla: [[23.70, 1.00, 43.90], [11.33, 1.00, 54.88], [23.79, 1.00, 43.90]]
      Fast-dLLM: [[63.08, 2.66, 43.90], [48.57, 4.29, 53.66], [64.60, 2.72, 42.68]]
      AdaBlock: [[56.33, 2.38, 42.68], [45.88, 4.05, 52.44], [59.95, 2.52, 41.46]]
      Learn2PD: [[65.92, 2.78, 42.68], [24.31, 2.15, 53.66], null]
      LBS: [[68.83, 2.90, 45.73], [50.55, 4.46, 55.49], [63.73, 2.68, 41.46]]
      LBS+LPS: [[83.69, 3.53, 43.29], [63.53, 5.61, 54.88], [85.19, 3.58, 42.68]]
    MBPP:
      Vanilla: [[11.95, 1.00, 40.00], [2.23, 1.00, 53.40], [8.28, 1.00, 40.80]]
      Fast-dLLM: [[49.31, 4.13, 40.20], [26.49, 11.88, 53.00], [53.13, 6.41, 40.20]]
      AdaBlock: [[48.02, 4.02, 41.20], [25.74, 11.54, 52.40], [49.82, 6.01, 40.60]]
      Learn2PD: [[56.37, 4.72, 40.00], [9.01, 4.04, 52.00], null]
      LBS: [[53.37, 4.47, 40.40], [32.77, 14.70, 54.80], [52.94, 6.39, 40.60]]
      LBS+LPS: [[64.18, 5.37, 40.20], [41.83, 18.76, 53.60], [64.26, 7.76, 39.80]]
    GSM8K-CoT:
      Vanilla: [[17.04, 1.00, 79.07], [12.03, 1.00, 77.78], [16.94, 1.00, 79.76]]
      Fast-dLLM: [[79.20, 4.65, 78.70], [54.20, 4.51, 77.86], [87.27, 5.15, 79.45]]
      AdaBlock: [[71.22, 4.18, 79.00], [54.97, 4.57, 78.70], [82.87, 4.89, 79.00]]
      Learn2PD: [[83.64, 4.91, 78.24], [24.96, 2.07, 78.09], null]
      LBS: [[86.80, 5.09, 79.68], [59.22, 4.92, 78.10], [81.20, 4.79, 80.36]]
      LBS+LPS: [[104.55, 6.14, 78.24], [76.47, 6.36, 77.33], [105.91, 6.25, 79.53]]
    MATH500-CoT:
      Vanilla: [[21.72, 1.00, 42.40], [24.97, 1.00, 51.00], [15.10, 1.00, 43.20]]
      Fast-dLLM: [[70.77, 3.26, 42.00], [77.39, 3.10, 51.40], [75.59, 5.00, 42.80]]
      AdaBlock: [[66.63, 3.07, 41.60], [77.00, 3.08, 48.80], [70.88, 4.69, 42.20]]
      Learn2PD: [[82.11, 3.78, 41.80], [28.05, 1.12, 49.80], null]
      LBS: [[72.03, 3.32, 41.20], [73.91, 2.96, 49.80], [74.24, 4.92, 42.60]]
      LBS+LPS: [[83.79, 3.86, 42.40], [89.06, 3.57, 49.40], [83.79, 5.55, 42.40]]

ablations:
  title: EB-Decode, ablations
  set: {protocol: eb_decode}
  models: {LLaDA-8B-Instruct: llada_8b_instruct}
  tasks: {GSM8K-CoT: *gsm8k}
  methods:
    Vanilla: {decoder: vanilla}
    Fast-dLLM: {decoder: fast_dllm}
    LBS: {decoder: eb_decode, decoder.lps: false}
    LPS: {decoder: eb_decode, decoder.lbs: false}
    LBS+LPS: {decoder: eb_decode}
    No end-token filter: {decoder: eb_decode, decoder.skip_end_tokens: false}
    No gap filter: {decoder: eb_decode, decoder.max_gap: null}
    No minimum block: {decoder: eb_decode, decoder.min_block: 0}
    Fast-dLLM, dual cache: {decoder: fast_dllm, decoder.cache: dual}
    LBS+LPS, prefix cache: {decoder: eb_decode, decoder.cache: prefix}
    LBS+LPS, dual cache: {decoder: eb_decode, decoder.cache: dual}
  columns: [tps, speedup, accuracy, delay]
  figures: [ablations]
  notes:
    - >-
      Published: arXiv 2609.16450. We know no figures for its other ablations, except that on
      A100s a dual cache makes EB-Decode 1.20 times as fast, and 1.38 times Fast-dLLM with one.
  tiny:
    <<: *tiny
    tasks: {Running totals: {task: running_totals}}
    speed_items: 16
  stated:  # 1.20 times LBS+LPS, and 1.38 times Fast-dLLM with the same cache
    LBS+LPS, dual cache: {speedup: 7.37}
    Fast-dLLM, dual cache: {speedup: 5.34}
  published:
    GSM8K-CoT:
      Vanilla: [[17.04, 1.00, 79.07, 13.4]]
      Fast-dLLM: [[79.20, 4.65, 78.70, 2.3]]
      LBS: [[86.80, 5.09, 79.68, null]]
      LBS+LPS: [[104.55, 6.14, 78.24, 0.7]]

# Routers are tied to a length, so this table trains its own.
length_256:
  <<: *table1
  title: EB-Decode at length 256
  set: {protocol: eb_decode, gen_length: 256}
  figures: [accuracy_tps]
  notes:
    - >-
      arXiv 2609.16450 evaluates lengths 256 and 512, but its authors' summary has figures for 512
      alone. The models, tasks and methods here are those of Table 1.
  tiny:
    <<: *tiny
    title: EB-Decode at a second length
    tasks: {Sudoku: {task: sudoku}}
    set: {protocol: tiny, gen_length: 64, limit: 32, trace_items: 0}  # Table 1 has it at 32
    speed_items: 8
    figures: []
  stated: {}
  published: {}

# Each compares our own runs, and the tolerances are ours. docs/reproducing.md explains the keys.
claims:
  - claim: EB-Decode has a higher TPS than Fast-dLLM
    published: 1.11 to 1.58 times, in 12 of 12 cells
    tests:
      - {metric: tps, method: LBS+LPS, against: Fast-dLLM, above: 1}
  - claim: LPS adds to the TPS of LBS alone
    published: in 12 of 12 cells
    tests:
      - {metric: tps, method: LBS+LPS, against: LBS, above: 1}
  - claim: EB-Decode loses at most 2 points of mean accuracy
    published: from −1.6 to +0.2 points by cell
    tests:
      - {metric: accuracy, method: LBS+LPS, against: Vanilla, above: -2, over: mean}
  - claim: Acceptance delay falls from vanilla to Fast-dLLM to EB-Decode
    published: 13.4, 2.3 and 0.7 passes on GSM8K
    tests:
      - &delay
        metric: delay
        method: Fast-dLLM
        against: Vanilla
        below: 0
        models: [LLaDA-8B-Instruct]
        tasks: [GSM8K-CoT]
        tiny: {models: [tiny_masked], tasks: [Running totals]}
      - {<<: *delay, method: LBS+LPS, against: Fast-dLLM}
  - claim: EB-Decode's routers cost under 10% of a pass
    published: 6.21%
    tests:
      # Fast-dLLM has no routers, so its overhead is that of the engine, which both decoders pay.
      - {metric: decoder_overhead, method: LBS+LPS, against: Fast-dLLM, below: 10, over: mean}
  # A size is claimed as 80% of the published gain, in the geometric mean over a model's tasks.
  - claim: EB-Decode has 80% of its published gain over vanilla
    published: 4.60, 6.99 and 5.57 times, by model
    tests:
      - &size
        metric: tps
        method: LBS+LPS
        against: Vanilla
        over: mean
        models: [LLaDA-8B-Instruct]
        above: 3.88
        tiny: {models: [tiny_masked]}
      - {<<: *size, models: [Dream-v0-Instruct-7B], above: 5.79}
      - {<<: *size, models: [LLaDA-1.5], above: 4.66}
  - claim: EB-Decode has 80% of its published gain over Fast-dLLM
    published: 1.28, 1.35 and 1.21 times, by model
    tests:
      - {<<: *size, against: Fast-dLLM, above: 1.225}
      - {<<: *size, against: Fast-dLLM, models: [Dream-v0-Instruct-7B], above: 1.283}
      - {<<: *size, against: Fast-dLLM, models: [LLaDA-1.5], above: 1.168}
  - claim: A dual cache makes EB-Decode faster
    published: 1.20 times, on A100s
    tests:
      - &dual {table: ablations, metric: tps, method: "LBS+LPS, dual cache", against: LBS+LPS, above: 1}
  - claim: With a dual cache each, EB-Decode is faster than Fast-dLLM
    published: 1.38 times, on A100s
    tests:
      - {<<: *dual, against: "Fast-dLLM, dual cache"}
