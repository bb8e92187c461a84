_target_: guidance.Guidance
knob: {option: scale, values: [0, 0.5, 1, 2]}
