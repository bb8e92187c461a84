# The embedded models, with the prompts and lengths that they were trained on.
presets:
  - set: {stop_at_eos: true, decoder.block_length: 16}
  - when: {task: running_totals}
    set:
      gen_length: 64
      task.prompt: "Start at {{ start }}.\n{{ steps }}"
  - when: {task: running_totals, model: tiny_gemma}
    set: {task.min_steps: 8}  # so that every answer takes four canvases
  - when: {task: sudoku}
    set:
      gen_length: 32
      task.prompt: "Sudoku:\n{{ grid }}"
      task.clues: 5
      task.one_solution: false
  - when: {task: countdown}
    set:
      gen_length: 32
      task.prompt: "Make {{ target }} from {{ numbers | join(' ') }}."
      task.largest_number: 9
      task.largest_target: 30
