tasks: [gsm8k, math500]
