# Fast-dLLM (arXiv 2505.22618), Tables 1 and 2, which also give gen_length=512.
presets:
  - set: {gen_length: 256, stop_at_eos: false}
  - when: {decoder: fast_dllm}
    set: {decoder.cache: prefix}
  - when: {decoder: fast_dllm, model: [dream_7b_base, dream_7b_instruct]}
    set: {decoder.refresh_commits: first}
  - when: {task: gsm8k}
    set: {task.shots: 5}
  - when: {task: math500}
    set: {task.shots: 4}
  - when: {task: mbpp}
    set: {task.shots: 3}
  # A base model continues the function, and takes no instruction.
  - when: {task: humaneval, model: dream_7b_base}
    set: {task.prompt: "{{ prompt }}"}
