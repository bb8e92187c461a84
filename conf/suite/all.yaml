tasks: [gsm8k, math500, humaneval, mbpp, sudoku, countdown, writingprompts]
