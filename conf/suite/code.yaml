tasks: [humaneval, mbpp]
