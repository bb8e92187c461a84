_target_: low_entropy.LowEntropy
bound: 0.2
