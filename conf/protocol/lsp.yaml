# LSP (arXiv 2603.05454), Table 1: 0-shot and greedy. The paper states no lengths; these are ours.
presets:
  - set: {stop_at_eos: false, task.shots: 0}
  - when: {task: gsm8k}
    set: {gen_length: 256}
  - when: {task: [humaneval, mbpp, writingprompts]}
    set: {gen_length: 512}
  - when: {task: [sudoku, countdown]}
    set: {gen_length: 128}
