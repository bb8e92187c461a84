_target_: dllm_bench.tasks.writingprompts.WritingPrompts
version: 1
hub: euclaise/writingprompts
prompt: "Write a short story for this prompt.\n\n{{ prompt }}"
presets:
  - set: {gen_length: 512, limit: 500}
