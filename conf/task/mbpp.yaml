_target_: dllm_bench.tasks.code.Mbpp
version: 1
hub: google-research-datasets/mbpp
subset: full
shots_split: prompt
fixed_shots: true
prompt: |-
  {% for shot in shots %}Task: {{ shot.text }} It must pass these tests:
  {{ shot.test_list | join('\n') }}
  ```python
  {{ shot.code | replace('\r', '') | trim }}
  ```

  {% endfor %}Task: {{ text }} It must pass these tests:
  {{ test_list | join('\n') }}
suffix: "\n"
stop: ["[DONE]", "```\n\nTask:"]
presets:
  - set: {gen_length: 512, decoder.gate: 0.8}
