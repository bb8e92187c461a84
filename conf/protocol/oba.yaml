# OBA (arXiv 2610.19510), Table 1. The paper's prompts are unknown to us; ours are 0-shot.
presets:
  - set: {gen_length: 4096, stop_at_eos: true}
  # Its answers to MMLU average five blocks. A bare letter takes one, where no pass can be saved.
  - when: {task: mmlu}
    set:
      task.choice_instruction: >-
        Reason step by step, and weigh each option. Then end with "The answer is X", where X is the
        letter of the best option.
