# Your own items: task.data=FILE
_target_: dllm_bench.tasks.custom.Custom
version: 1
grader: maths  # or exact, contains, choice, code, story
prompt: "{% for shot in shots %}{{ shot.prompt }}\n{{ shot.answer }}\n\n{% endfor %}{{ prompt }}"
