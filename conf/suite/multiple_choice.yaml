tasks: [mmlu, arc_challenge, hellaswag, truthfulqa, winogrande, piqa, gpqa]
