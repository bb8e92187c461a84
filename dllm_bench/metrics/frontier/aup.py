"""AUP, accuracy under parallelism, as d3LLM (hao-ai-lab/d3LLM) defines it."""

import numpy as np
from numpy.typing import ArrayLike

from dllm_bench.metrics.intervals import Values

MAX_LOSS = 5  # points below the slowest setting's accuracy; a worse setting is dropped
PENALTY = 3
ROUNDING = 1e-4  # so that a loss of exactly MAX_LOSS is kept


def aup_with_ceiling(tpf: ArrayLike, accuracy: ArrayLike, best: ArrayLike) -> tuple[Values, Values]:
    """AUP, and what it would be if the last kept accuracy lasted until the next faster setting.

    The last axis holds the settings. `best` is the best accuracy of any decoder, in percent.
    """
    order = np.argsort(tpf, axis=-1, kind="stable")
    speeds, accuracies = (
        np.take_along_axis(np.asarray(values, dtype=np.float64), order, -1)
        for values in (tpf, accuracy)
    )
    share_of_best = accuracies / np.maximum(best, ROUNDING)[..., None]
    heights = accuracies * np.minimum(1, np.exp(-PENALTY * (1 - share_of_best)))
    area = ceiling = speeds[..., 0] * accuracies[..., 0]
    last_speed = speeds[..., 0]
    last_height = heights[..., 0]
    follows_kept = np.ones_like(area, dtype=bool)
    for index in range(1, speeds.shape[-1]):
        is_kept = accuracies[..., index] >= accuracies[..., 0] - MAX_LOSS - ROUNDING
        width = speeds[..., index] - last_speed
        ceiling = np.where(follows_kept, area + width * last_height, ceiling)
        area = area + is_kept * width * (last_height + heights[..., index]) / 2
        ceiling = np.where(is_kept, area, ceiling)
        last_speed = np.where(is_kept, speeds[..., index], last_speed)
        last_height = np.where(is_kept, heights[..., index], last_height)
        follows_kept = is_kept
    return area, ceiling


def aup(tpf: ArrayLike, accuracy: ArrayLike, best: float) -> float:
    return float(aup_with_ceiling(tpf, accuracy, best)[0])
