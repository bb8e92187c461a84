# SDAR, arXiv 2510.06303, by the README of JetAstra/SDAR at c2041a8; we have not read the paper.
# docs/reproducing.md explains the keys, and docs/block-models.md says what is left out.
table1: &table1
  title: SDAR, Table 1
  set: {protocol: sdar}
  models:
    SDAR-1.7B: sdar_1_7b
    SDAR-4B: sdar_4b
    SDAR-8B: sdar_8b
  tasks:
    GSM8K: {task: gsm8k, items: 1319}
    MATH500: &math500 {task: math500, items: 500}
    HumanEval: &humaneval {task: humaneval, items: 164}
    MBPP: {task: mbpp, items: 500, unlike: the published figures are of MBPP's sanitized split}
  methods:
    Static: {decoder: vanilla}
    Dynamic: {decoder: sdar}
  columns: [accuracy, tpf, tps, speedup]
  figures: [accuracy_tpf, accuracy_tps]
  notes:
    - >-
      Published: Table 1 of the authors' README, which is greedy and static, in blocks of 4, in
      fp16 and graded by OpenCompass. The wording of the prompts and the graders here are ours.
      Dynamic decoding has a threshold of 0.9.
    - >-
      That table has three more benchmarks. For 1.7B, 4B and 8B it gives 62.9, 74.9 and 78.6 on
      MMLU; 63.6, 74.7 and 76.9 on MathBench; and 43.4, 56.6 and 61.4 on IFEval.
    - &figure >-
      The published TPF is the speed-up over static decoding in the README's Figure 1, read off to
      within 0.02. The README does not define it. It exceeds what a count of all calls allows, so we
      take it to be a ratio of TPF.
    - &tpf TPF counts the passes that fill tokens, and neither the prefill nor the storing of a finished block.
  tiny:
    models: {tiny_llada2: tiny_llada2}
    tasks: {Running totals: {task: running_totals}}
    set: {protocol: tiny, batch_size: 50, trace_items: 4}
    speed_items: 32
    notes: [*tpf]
  stated:  # for the forecast: static decoding fills one token a pass
    Static: {tpf: 1}
  published:
    GSM8K:
      Static: [[80.1, null, null, null], [89.9, null, null, null], [91.3, null, null, null]]
    MATH500:
      Static: [[63.2, null, null, null], [72.8, null, null, null], [78.6, null, null, null]]
      Dynamic: [[null, 2.32, null, null], [null, 2.50, null, null], [null, 2.60, null, null]]
    HumanEval:
      Static: [[61.6, null, null, null], [72.0, null, null, null], [78.7, null, null, null]]
      Dynamic: [[null, 1.85, null, null], [null, 2.32, null, null], [null, 2.37, null, null]]
    MBPP:
      Static: [[61.1, null, null, null], [65.4, null, null, null], [72.0, null, null, null]]

thresholds:
  <<: *table1
  title: SDAR, Figure 1
  tasks: {MATH500: *math500, HumanEval: *humaneval}
  methods:
    Static: {decoder: vanilla}
    Threshold 0.8: {decoder: sdar, decoder.threshold: 0.8}
    Threshold 0.85: {decoder: sdar, decoder.threshold: 0.85}
    Threshold 0.9: {decoder: sdar}
    Threshold 0.95: {decoder: sdar, decoder.threshold: 0.95}
  columns: [tpf, speedup, accuracy]
  figures: [accuracy_tpf]
  notes:
    - *figure
    - The published ratio does not fall as the threshold rises, so treat it as rough.
    - *tpf
  published:
    MATH500:
      Threshold 0.8: [[2.42, null, null], [2.43, null, null], [2.50, null, null]]
      Threshold 0.85: [[2.49, null, null], [2.59, null, null], [2.56, null, null]]
      Threshold 0.9: [[2.32, null, null], [2.50, null, null], [2.60, null, null]]
      Threshold 0.95: [[2.44, null, null], [2.51, null, null], [2.48, null, null]]
    HumanEval:
      Threshold 0.8: [[1.76, null, null], [2.47, null, null], [2.36, null, null]]
      Threshold 0.85: [[1.78, null, null], [2.30, null, null], [3.17, null, null]]
      Threshold 0.9: [[1.85, null, null], [2.32, null, null], [2.37, null, null]]
      Threshold 0.95: [[2.00, null, null], [2.50, null, null], [2.27, null, null]]

# Each compares our own runs, and the tolerance is ours.
claims:
  - claim: Dynamic decoding is faster than static decoding
    published: 1.85 to 2.60 times, on MATH500 and HumanEval
    tests:
      - &faster
        metric: tps
        method: Dynamic
        against: Static
        above: 1
        tasks: [MATH500, HumanEval]
        tiny: {models: null, tasks: null}
  # A size is claimed as 80% of the published gain, in the geometric mean over a model's tasks.
  - claim: Dynamic decoding has 80% of its published gain in TPF
    published: 2.07 times at 1.7B, 2.41 at 4B and 2.48 at 8B
    tests:
      - &size {<<: *faster, metric: tpf, over: mean, models: [SDAR-1.7B], above: 1.857}
      - {<<: *size, models: [SDAR-4B], above: 2.127}
      - {<<: *size, models: [SDAR-8B], above: 2.186}
  - claim: Dynamic decoding loses at most 2 points of mean accuracy
    published: within a point of static decoding, but only for the 30B model
    tests:
      - {metric: accuracy, method: Dynamic, against: Static, above: -2, over: mean}
