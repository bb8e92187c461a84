"""The routers' inputs, made by the same code in training and in decoding."""

import math

import numpy as np

from dllm_bench.engine.arrays import Floats, Integers
from dllm_bench.engine.masked.prediction import Prediction
from dllm_bench.routers.networks import LPS_FEATURES


def normalised(entropy: Floats, vocabulary: int) -> Floats:
    return entropy / math.log(vocabulary)


def lps_features(open: Prediction, block: Integers, vocabulary: int) -> Floats:
    """A row for each open position of the block."""
    first, last = int(block[0]), int(block[-1])
    features = np.empty((len(open), LPS_FEATURES))
    features[:, 0] = open.confidence
    features[:, 1] = normalised(open.entropy, vocabulary)
    features[:, 2] = open.margin
    features[:, 3] = len(open) / len(block)
    features[:, 4] = (open.positions - first) / (last + 1 - first)  # a block may have gaps
    return features


def block_confidences(whole: Prediction, block_length: int, padding: float = 1.0) -> Floats:
    """Learn2PD's input. Our own filters are trained with a short block padded with 1."""
    return np.pad(whole.confidence, (0, block_length - len(whole)), constant_values=padding)
