# FlowBlock, arXiv 2607.17652, which we know only at second hand. docs/reproducing.md explains the
# keys, and docs/block-models.md lists our guesses.
table1: &table1
  title: FlowBlock, Table 1
  set: {protocol: flowblock}
  models: {LLaDA-2.1-mini: llada2_1_mini}
  tasks: &tasks
    GSM8K: {task: gsm8k}
    MATH500: {task: math500}
    HumanEval: {task: humaneval}
    MBPP: {task: mbpp}
  methods:
    Token editing: {decoder: token_editing}
    FlowBlock: {decoder: flowblock}
  mean: true
  mean_unlike: our mean is not of the source's eight benchmarks
  columns: [tpf, tps, speedup, accuracy, edits]
  figures: [accuracy_tpf, accuracy_tps, alpha_r, flip_rate]
  notes:
    - >-
      Published: Table 1 of arXiv 2607.17652, through a machine-written digest; we have not read the
      paper. Its figures are means of eight maths and code sets, at batch 1 and length 2,048, on
      hardware unknown to us. The speed-up is the ratio of its TPS figures. It gives 2.43 seconds
      an answer for token editing and 1.60 for FlowBlock.
    - >-
      The same table has D2F, which we lack, at 70.52%, 111.4 TPS and 4.92 seconds. Its LLaDA-2.0 row
      is in table=llada2_0, and a third party's figures for each task are in table=rerun.
    - &tpf TPF counts the passes that fill or edit tokens, finishing passes included, and not the prefill.
    - &thresholds >-
      Except on code, FlowBlock also has lower thresholds than token editing (0.5 and 0 against 0.7
      and 0.5). table=ablations separates that from the overlap of blocks.
  tiny: &tiny
    models: {tiny_llada2: tiny_llada2}
    tasks: {Running totals: {task: running_totals}}
    set: {protocol: tiny, batch_size: 50, trace_items: 4}
    speed_items: 32
    notes: [*tpf, *thresholds]
  published:
    Mean:
      Token editing: [[null, 177.9, 1.00, 85.70, null]]
      FlowBlock: [[null, 261.2, 1.47, 87.00, null]]

llada2_0:
  <<: *table1
  title: FlowBlock, the LLaDA-2.0 row of Table 1
  models: {LLaDA-2.0-mini: llada2_0_mini}
  methods:
    Threshold: {decoder: llada2_threshold}
  columns: [tpf, tps, accuracy]
  figures: []
  notes:
    - >-
      Published: Table 1 of arXiv 2607.17652, through a machine-written digest: means of eight maths
      and code sets, with 4.20 seconds an answer.
    - *tpf
  tiny:
    <<: *tiny
    notes: [*tpf]
  published:
    Mean:
      Threshold: [[null, 115.7, 84.63]]

# The runs of table1, beside another source's figures.
rerun:
  <<: *table1
  title: FlowBlock, as B3 ran it again
  tasks:
    <<: *tasks
    HumanEval: {task: humaneval, unlike_accuracy: the published figure is of HumanEval+}
    MBPP: {task: mbpp, unlike: the published figures are of MBPP+}
  columns: [tpf, tps, speedup, accuracy]
  figures: []
  notes:
    - >-
      Published: Table 7 of B3 (arXiv 2611.14387), not FlowBlock's own paper. It has token editing at
      threshold 0.7, and FlowBlock at its own settings. The speed-ups are the ratios of its TPS figures.
    - >-
      B3's mean includes four more sets. From token editing to FlowBlock, in TPF, TPS and accuracy:
      AIME26 4.41 to 6.27, 103.6 to 143.6, 46.7 to 36.7;
      GPQA-Diamond 2.80 to 3.92, 65.8 to 91.1, 52.5 to 49.0;
      IFEval 1.41 to 1.15, 32.8 to 26.5, 90.6 to 90.5;
      LiveCodeBench 4.53 to 3.67, 105.1 to 85.1, 25.7 to 28.4.
    - *tpf
  published:
    GSM8K:
      Token editing: [[4.36, 101.5, 1.00, 90.1]]
      FlowBlock: [[6.66, 153.2, 1.51, 90.4]]
    MATH500:
      Token editing: [[5.82, 133.9, 1.00, 91.6]]
      FlowBlock: [[9.06, 207.1, 1.55, 91.8]]
    HumanEval:
      Token editing: [[9.14, 204.2, 1.00, 82.9]]
      FlowBlock: [[10.24, 227.9, 1.12, 84.1]]
    MBPP:
      Token editing: [[6.14, 142.3, 1.00, 70.4]]
      FlowBlock: [[5.20, 118.7, 0.83, 72.0]]
    Mean:
      Token editing: [[4.83, 111.1, 1.00, 68.8]]
      FlowBlock: [[5.77, 131.7, 1.19, 67.9]]

ablations:
  <<: *table1
  title: FlowBlock, our ablations
  tasks: {GSM8K: {task: gsm8k}}
  methods:
    Token editing: {decoder: token_editing}
    FlowBlock (W=1): {decoder: flowblock, decoder.window: 1}
    FlowBlock (W=2): {decoder: flowblock}
    FlowBlock (W=4): {decoder: flowblock, decoder.window: 4}
    No gate: {decoder: flowblock, decoder.gate: 0}
    Token editing's thresholds: {decoder: flowblock, decoder.threshold: 0.7, decoder.edit_threshold: 0.5}
  mean: false
  figures: [ablations, alpha_r]
  notes: &ablation_notes
    - >-
      These rows are ours, and have no published figures. W=1 is token editing at FlowBlock's
      thresholds, and the last row is the overlap alone.
    - *tpf
  tiny:
    <<: *tiny
    notes: *ablation_notes
  published: {}

# Each compares our own runs, and the tolerance is ours. docs/reproducing.md explains the keys.
claims:
  - claim: FlowBlock is faster than token editing
    published: 1.47 times its TPS, by a digest of the paper; 1.19 times in B3's rerun
    tests:
      - {metric: tps, method: FlowBlock, against: baseline, above: 1, over: mean}
  - claim: FlowBlock is no less accurate than token editing, to within 2 points
    published: +1.3 points, by a digest of the paper; −0.9 in B3's rerun
    tests:
      - {metric: accuracy, method: FlowBlock, against: baseline, above: -2, over: mean}
