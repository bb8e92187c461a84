_target_: dllm_bench.tasks.running_totals.RunningTotals
version: 1
prompt: |-
  Apply each step to the total in turn. Write one line a step: its letter, a colon, and the total after it.
  {% for shot in shots %}
  Start at {{ shot.start }}.
  {{ shot.steps }}
  Answer:
  {{ shot.solution }}
  {% endfor %}
  Start at {{ start }}.
  {{ steps }}
  Answer:
stop: ["\n\nStart at"]
