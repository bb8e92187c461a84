# LSP, arXiv 2603.05454. docs/reproducing.md explains the keys.
table1:
  title: LSP, Table 1
  set: {protocol: lsp}
  models: {LLaDA-8B: llada_8b_instruct, Dream-7B: dream_7b_instruct}
  tasks:
    GSM8K: &gsm8k {task: gsm8k, items: 1319}
    HumanEval: {task: humaneval, items: 164}
    MBPP: {task: mbpp, items: 500}
    Countdown: {task: countdown, unlike: &puzzles "we do not know the paper's puzzles"}
    Sudoku: {task: sudoku, unlike: *puzzles}
    MMLU: {task: mmlu, items: 14042}
    ARC-C: {task: arc_challenge, items: 1172}
    Hellaswag: {task: hellaswag, items: 10042}
    TruthfulQA: {task: truthfulqa, items: 817}
    WinoGrande: {task: winogrande, items: 1267}
    PIQA: {task: piqa, items: 1838}
    GPQA: {task: gpqa, items: 448}
    WritingPrompts (coherence): &stories
      task: writingprompts
      items: 500
      score: coherence
      unlike: we do not know which model wrote the paper's stories
      unlike_accuracy: the judge's rubric is ours
    WritingPrompts (creativity): {<<: *stories, score: creativity}
  methods:
    Full: {decoder: vanilla}
    LSP: {decoder: lsp}
  columns: [accuracy, speedup]
  figures: [accuracy_tpf, accuracy_tps, flip_rate]
  notes:
    - "Published: arXiv 2603.05454, Table 1, through a summary of the paper."
    - >-
      LSP is written from the paper, with a floor on the margin that is our inference. The Instruct
      models, the lengths, the prompts and the lettered form of the multiple-choice tasks are our
      choices, so a difference may come from those.
  tiny: &tiny
    models: {tiny_masked: tiny_masked}
    tasks:
      Running totals: {task: running_totals}
      Sudoku: {task: sudoku}
      Countdown: {task: countdown}
    set: {protocol: tiny}
    speed_items: 32
  published:
    GSM8K:
      Full: [[77.1, 1.00], [75.3, 1.00]]
      LSP: [[77.6, 1.51], [75.4, 1.69]]
    HumanEval:
      Full: [[30.5, 1.00], [54.9, 1.00]]
      LSP: [[29.3, 1.22], [55.5, 1.46]]
    MBPP:
      Full: [[37.6, 1.00], [54.0, 1.00]]
      LSP: [[37.6, 1.33], [54.6, 1.48]]
    Countdown:
      Full: [[15.3, 1.00], [14.6, 1.00]]
      LSP: [[15.3, 2.63], [15.1, 2.40]]
    Sudoku:
      Full: [[35.0, 1.00], [89.0, 1.00]]
      LSP: [[36.0, 3.00], [88.0, 3.36]]
    MMLU:
      Full: [[54.1, 1.00], [67.6, 1.00]]
      LSP: [[54.2, 2.32], [66.4, 2.12]]
    ARC-C:
      Full: [[83.2, 1.00], [88.1, 1.00]]
      LSP: [[83.3, 1.91], [88.0, 2.28]]
    Hellaswag:
      Full: [[68.7, 1.00], [81.2, 1.00]]
      LSP: [[70.7, 2.18], [82.1, 2.53]]
    TruthfulQA:
      Full: [[34.4, 1.00], [55.6, 1.00]]
      LSP: [[45.8, 2.29], [53.5, 1.86]]
    WinoGrande:
      Full: [[73.8, 1.00], [62.5, 1.00]]
      LSP: [[70.7, 1.74], [62.3, 1.47]]
    PIQA:
      Full: [[80.9, 1.00], [86.1, 1.00]]
      LSP: [[82.1, 2.02], [86.4, 2.31]]
    GPQA:
      Full: [[25.2, 1.00], [27.0, 1.00]]
      LSP: [[25.5, 1.79], [26.4, 1.68]]
    WritingPrompts (coherence):
      Full: [[4.42, 1.00], [4.42, 1.00]]
      LSP: [[4.38, 1.82], [4.38, 1.82]]
    WritingPrompts (creativity):
      Full: [[4.35, 1.00], [4.35, 1.00]]
      LSP: [[4.31, 1.82], [4.31, 1.82]]

ablations:
  title: LSP, ablations
  set: {protocol: lsp, gen_length: 128}
  models: {LLaDA-8B: llada_8b_instruct}
  tasks: {GSM8K: *gsm8k}
  methods:
    Full: {decoder: vanilla}
    LSP: {decoder: lsp}
    Scattered margin: {decoder: lsp, decoder.scattered: true}
    No snapping: {decoder: lsp, decoder.snap: false}
    No floor: {decoder: lsp, decoder.min_margin: 0}
    Whole candidate: {decoder: lsp, decoder.without_delimiter: candidate}
    No cache: {decoder: lsp, decoder.cache: none}
    At least a quarter: {decoder: lsp, decoder.when_unreachable: lower_bound}
    Fixed prefix of 1: {decoder: lsp, decoder.fixed_length: 1}
    Fixed prefix of 2: {decoder: lsp, decoder.fixed_length: 2}
    Fixed prefix of 4: {decoder: lsp, decoder.fixed_length: 4}
    Fixed prefix of 8: {decoder: lsp, decoder.fixed_length: 8}
  columns: [accuracy, passes, flip_rate_canvas, speedup]
  figures: [ablations, flip_rate]
  notes:
    - "Published: arXiv 2603.05454, through a summary; LSP's 68 and 50 passes are approximate."
    - >-
      The floor on the margin is our inference, and "No floor" reads the paper literally.
      "Whole candidate" and "At least a quarter" are our other readings of its rules for snapping
      and for the prefix's length.
  tiny:
    <<: *tiny
    tasks: {Running totals: {task: running_totals}, Sudoku: {task: sudoku}}
    speed_items: 16
  published:
    GSM8K:
      LSP: [[69.9, 68, 4.3, null]]
      Scattered margin: [[68.9, 128, 14.2, null]]
      No snapping: [[67.8, 50, null, null]]
      Fixed prefix of 1: [[67.1, 128, null, null]]
      Fixed prefix of 2: [[66.8, 64, null, null]]
      Fixed prefix of 4: [[47.6, 32, null, null]]
      Fixed prefix of 8: [[19.3, 16, null, null]]

# The paper names no floor on the margin, but it does give a step count. At full scale the floor is
# fitted to that count once, on training questions, and then serves every model and task.
calibration:
  decoder: lsp
  option: min_margin
  between: [0, 16]
  passes: 68
  set:
    model: llada_8b_instruct
    task: gsm8k
    task.split: train
    protocol: lsp
    gen_length: 128
    limit: 32
  note: >-
    LSP's floor was fitted to the paper's 68 passes for 128 tokens on GSM8K, using training
    questions and no accuracy. Its speed-up on GSM8K is therefore partly circular.

# Each compares our own runs, and the tolerances are ours. docs/reproducing.md explains the keys.
claims:
  - claim: LSP is faster than Full on every task
    published: 1.22 to 3.36 times
    tests:
      - {metric: tps, method: LSP, against: Full, above: 1}
  - claim: LSP loses at most 2 points of mean accuracy
    published: +1.0 points on LLaDA and −0.2 on Dream
    tests:
      - {metric: accuracy, method: LSP, against: Full, above: -2, over: mean}
  - claim: LSP's mid-stage flip rate is below scattered-margin's
    published: 4.3% against 14.2%
    tests:
      - {table: ablations, metric: flip_rate_canvas, method: LSP, against: Scattered margin, below: 0}
  - claim: Snapping costs steps and gains accuracy
    published: 69.9 in 68 steps against 67.8 in 50
    tests:
      - {table: ablations, metric: passes, method: LSP, against: No snapping, above: 1}
      - {table: ablations, metric: accuracy, method: LSP, against: No snapping, above: 0}
  - claim: Adaptive sizing is more accurate than a fixed prefix of 2
    published: 69.9 against 66.8
    tests:
      - {table: ablations, metric: accuracy, method: LSP, against: Fixed prefix of 2, above: 0}
  - claim: LSP's stories score at most 0.1 below Full's
    published: coherence 4.38 against 4.42, and creativity 4.31 against 4.35
    tests:
      - {metric: judge_score, method: LSP, against: Full, above: -0.1}
  # A size is claimed as 80% of the published gain, in the geometric mean over a model's tasks.
  - claim: LSP has 80% of its published gain over Full
    published: 1.93 times on LLaDA and 1.99 on Dream
    tests:
      - &size
        metric: tps
        method: LSP
        against: Full
        over: mean
        models: [LLaDA-8B]
        above: 1.745
        tasks: [GSM8K, HumanEval, MBPP, Countdown, Sudoku, MMLU, ARC-C, Hellaswag, TruthfulQA,
                WinoGrande, PIQA, GPQA]
        tiny: {models: [tiny_masked], tasks: null}
      - {<<: *size, models: [Dream-7B], above: 1.791}
  - claim: A prefix takes fewer steps than scattered commits
    published: 68 against 128
    tests:
      - {table: ablations, metric: passes, method: LSP, against: Scattered margin, below: 1}
  - claim: Fixed prefixes of 4 and 8 lose over 10 points against LSP
    published: 47.6 and 19.3 against 69.9
    tests:
      - &collapse {table: ablations, metric: accuracy, method: Fixed prefix of 4, against: LSP, below: -10}
      - {<<: *collapse, method: Fixed prefix of 8}
