"""The routers' inputs, made by the same code in training and in decoding."""

import math

import numpy as np

from dllm_bench.engine.arrays import Floats, Integers
from dllm_bench.engine.masked.prediction import Prediction
from dllm_bench.routers.networks import LPS_FEATURES


def normalised(entropy: Floats, vocabulary: int) -> Floats:
    return entropy / math.log(vocabulary)


def lps_features(masks: Prediction, block: Integers, vocabulary: int) -> Floats:
    """A row for each open position of the block."""
    start = int(block[0])
    span = int(block[-1]) + 1 - start  # a block may have gaps
    features = np.empty((len(masks), LPS_FEATURES))
    features[:, 0] = masks.confidence
    features[:, 1] = normalised(masks.entropy, vocabulary)
    features[:, 2] = masks.margin
    features[:, 3] = len(masks) / len(block)
    features[:, 4] = (masks.positions - start) / span
    return features


def block_confidences(whole: Prediction, block_length: int, padding: float = 1.0) -> Floats:
    """Learn2PD's input. Our own filters are trained with a short block padded with 1."""
    return np.pad(whole.confidence, (0, block_length - len(whole)), constant_values=padding)
