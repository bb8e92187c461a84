# SDAR (arXiv 2510.06303), as its repository evaluates it: 0-shot, with up to 4,096 new tokens.
# The authors ask for reasoning and a boxed answer; the wording is ours.
presets:
  - set: {gen_length: 4096, stop_at_eos: true}
  - when: {task: [gsm8k, math500]}
    set:
      task.suffix: "\nPlease reason step by step, and put your final answer within \\boxed{}."
  - when: {task: gsm8k}
    set: {task.prompt: "{% for shot in shots %}{{ shot.question }}\n{{ shot.answer }}\n\n{% endfor %}{{ question }}"}
  - when: {task: math500}
    set: {task.prompt: "{% for shot in shots %}{{ shot.problem }}\n{{ shot.solution }}\n\n{% endfor %}{{ problem }}"}
