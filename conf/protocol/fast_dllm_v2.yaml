# Fast-dLLM v2 (arXiv 2509.26328), as its repository evaluates it: 0-shot, with up to 2,048 tokens.
# The authors ask for reasoning and a boxed answer; the wording is ours.
presets:
  - set: {gen_length: 2048, stop_at_eos: true}
  - when: {task: [gsm8k, math500]}
    set:
      task.suffix: ' Please reason step by step, and put your final answer within \boxed{}.'
