_target_: dllm_bench.tasks.countdown.Countdown
version: 1
count: 3
largest_number: 99
largest_target: 100
fixed_shots: true
prompt: |-
  Reach the target with +, -, * and /, using each of the numbers exactly once.{% if not shots %} Put your final expression within \boxed{}.{% endif %}
  {% for shot in shots %}
  Numbers: {{ shot.numbers | join(', ') }}
  Target: {{ shot.target }}
  Solution: {{ shot.solution }}
  {% endfor %}
  Numbers: {{ numbers | join(', ') }}
  Target: {{ target }}
  Solution:
stop: ["\n\nNumbers:"]
