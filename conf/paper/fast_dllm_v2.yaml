# Fast-dLLM v2, arXiv 2509.26328, by its authors' table and a third party's summary of the paper.
# docs/reproducing.md explains the keys, and docs/block-models.md says what is left out.
table1: &table1
  title: Fast-dLLM v2, Table 1
  set: {protocol: fast_dllm_v2}
  models:
    v2-1.5B: fast_dllm_v2_1_5b
    v2-7B: fast_dllm_v2_7b
  tasks:
    GSM8K: &gsm8k {task: gsm8k, items: 1319}
    MATH500: {task: math500, items: 500, unlike: the published figures are of all of MATH}
    HumanEval: {task: humaneval, items: 164}
    MBPP: {task: mbpp, items: 500, unlike: the published figures are of EvalPlus's part of MBPP}
  methods:
    Threshold 1: {decoder: vanilla}
    Threshold 0.9: {decoder: fast_dllm_v2}
  columns: [accuracy, tpf, tps, speedup]
  figures: [accuracy_tpf, accuracy_tps]
  notes:
    - >-
      Published: the authors' table, which is greedy, in blocks of 32 and sub-blocks of 8, at a
      threshold of 1 and without the block cache. Their TPS is of an A100. We know the paper's
      settings only at second hand, and the wording of the prompts and the graders here are ours.
    - >-
      That table has five more benchmarks. For 1.5B and 7B it gives 40.2 and 58.5 on HumanEval+;
      41.3 and 52.3 on MBPP+; 47.0 and 61.4 on IFEval; 55.1 and 66.6 on MMLU; and 27.7 and 31.9 on
      GPQA.
    - TPF counts the passes that fill tokens and those that close a block, and not the prefill.
  tiny: &tiny
    models: {tiny_llada2: tiny_llada2}
    tasks: {Running totals: {task: running_totals}}
    set: {protocol: tiny, batch_size: 50, trace_items: 4}
    speed_items: 32
  published:
    GSM8K:
      Threshold 1: [[62.0, null, null, null], [83.7, null, 39.1, 1.00]]
      Threshold 0.9: [null, [null, null, 101.7, 2.60]]
    MATH500:
      Threshold 1: [[38.1, null, null, null], [61.6, null, null, null]]
    HumanEval:
      Threshold 1: [[43.9, null, null, null], [63.4, null, null, null]]
    MBPP:
      Threshold 1: [[50.0, null, null, null], [63.0, null, null, null]]

autoregressive:
  <<: *table1
  title: Fast-dLLM v2 against its autoregressive peer
  baseline_model: peer
  models: {v2-7B: fast_dllm_v2_7b}
  tasks: {GSM8K: *gsm8k}
  methods:
    Qwen2.5-7B-Instruct: {decoder: autoregressive}
    Threshold 0.9: {decoder: fast_dllm_v2}
  columns: [seconds_per_answer, latency_ratio, tps, speedup, accuracy]
  figures: [accuracy_tps]
  notes:
    - >-
      Published: the authors' TPS on an A100 at batch 1, and the ratio of those figures. Here both
      models run through one engine, so the baseline may be faster than theirs was.
    - >-
      At batch 4 they give 217.5 against 113.2 tokens a second. `run +experiment=scaling` measures
      batches.
  tiny:
    <<: *tiny
    baseline_model: tiny_masked
    methods:
      tiny_masked: {decoder: vanilla}
      Threshold 0.9: {decoder: fast_dllm_v2}
    notes: ["No built-in model is autoregressive, so tiny_masked stands in for the peer."]
  published:
    GSM8K:
      Qwen2.5-7B-Instruct: [[null, null, 39.5, 1.00, null]]
      Threshold 0.9: [[null, null, 102.5, 2.59, null]]

# Each compares our own runs, and the tolerance is ours. A size is claimed as 80% of the published gain.
claims:
  - claim: A threshold of 0.9 has 80% of its published gain over a threshold of 1
    published: 2.6 times, for the 7B model on GSM8K
    tests:
      - &gain
        metric: tps
        method: Threshold 0.9
        against: baseline
        above: 2.28
        models: [v2-7B]
        tasks: [GSM8K]
        tiny: {models: null, tasks: null}
  - claim: A threshold of 0.9 loses at most 2 points of mean accuracy
    published: not by the authors; d3LLM measured losses of 1.2 to 2.1 points, at a threshold that it does not give
    tests:
      - {metric: accuracy, method: Threshold 0.9, against: baseline, above: -2, over: mean}
  - claim: Fast-dLLM v2 is faster than its autoregressive peer
    published: 102.5 against 39.5 tokens a second
    tests:
      - {<<: *gain, table: autoregressive, above: 1}
  - claim: Fast-dLLM v2 has 80% of its published gain over its autoregressive peer
    published: 2.59 times
    tests:
      - {<<: *gain, table: autoregressive, above: 2.276}
