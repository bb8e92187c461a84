_target_: dllm_bench.tasks.sudoku.Sudoku
version: 1
clues: 10
one_solution: true
fixed_shots: true
prompt: |-
  Solve this 4x4 Sudoku. Replace each 0 so that every row, every column and every 2x2 box holds 1, 2, 3 and 4. End with the full grid, one row to a line.
  {% for shot in shots %}
  Puzzle:
  {{ shot.grid }}
  Solution:
  {{ shot.solved_grid }}
  {% endfor %}
  Puzzle:
  {{ grid }}
  Solution:
stop: ["\n\nPuzzle:"]
