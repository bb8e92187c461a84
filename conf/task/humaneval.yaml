_target_: dllm_bench.tasks.code.HumanEval
version: 1
hub: openai/openai_humaneval
prompt: "Complete this Python function. Reply with the whole function in one code block.\n\
  ```python\n{{ prompt }}```"
presets:
  - set: {gen_length: 512, decoder.gate: 0.8}
