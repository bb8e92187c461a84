tasks: [sudoku, countdown]
