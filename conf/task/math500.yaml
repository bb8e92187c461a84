_target_: dllm_bench.tasks.maths.Math500
version: 1
hub: HuggingFaceH4/MATH-500
# The Minerva layout, as in lm-eval. MATH500 has no other split, so shots are other test items.
prompt: "{% for shot in shots %}Problem:\n{{ shot.problem }}\n\nSolution: {{ shot.solution }}\n\
  Final Answer: The final answer is {{ '$' ~ shot.answer }}$. I hope it is correct.\n\n{% endfor %}\
  Problem:\n{{ problem }}\n\nSolution:"
stop: ["\nProblem:"]
presets:
  - set: {gen_length: 512}
