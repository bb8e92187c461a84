_target_: low_entropy.LowEntropy
bound: 0.2
knob: {option: bound, values: [0.05, 0.2, 0.5, 1]}  # optional, for `frontier`
label: Low entropy  # optional: its name in figures, of up to 60 characters
colour: teal  # optional: a matplotlib name, or a quoted code such as "#1b9e77"
