_target_: dllm_bench.tasks.maths.Gsm8k
version: 1
hub: openai/gsm8k
subset: main
shots_split: train
# lm-eval's text, with all shots in one turn.
prompt: "{% for shot in shots %}Question: {{ shot.question }}\nAnswer: {{ shot.answer }}\n\n{% endfor %}\
  Question: {{ question }}\nAnswer:"
stop: ["Question:", "\nQ:"]
