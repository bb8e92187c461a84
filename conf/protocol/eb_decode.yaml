# EB-Decode (arXiv 2609.16450), Table 1. The decoders' own defaults are the paper's:
# blocks of 32, threshold 0.9, no cache, greedy.
presets:
  - set: {stop_at_eos: false}
  - when:
      task: [gsm8k, math500, humaneval, mbpp, sudoku, countdown, writingprompts, running_totals]
    set: {gen_length: 512}
  - when: {task: gsm8k}
    set:
      task.suffix: ' Please reason step by step, and put your final answer within \boxed{}.'
  - when: {task: mbpp}
    set: {task.shots: 3}
