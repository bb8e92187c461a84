"""95% intervals."""

from collections.abc import Callable, Sequence
from statistics import NormalDist
from typing import TypeVar

import numpy as np

Row = TypeVar("Row")
RESAMPLES = 1000


def wilson(successes: int, trials: int) -> tuple[float, float]:
    """For a proportion."""
    z = NormalDist().inv_cdf(0.975)
    centre = (successes + z**2 / 2) / (trials + z**2)
    half = z * (successes * (trials - successes) / trials + z**2 / 4) ** 0.5 / (trials + z**2)
    return centre - half, centre + half


def bootstrap(rows: Sequence[Row], statistic: Callable[[list[Row]], float]) -> tuple[float, float]:
    """The percentile interval. To compare two runs, let a row hold one item's results from both."""
    draws = np.random.default_rng(0).integers(len(rows), size=(RESAMPLES, len(rows)))
    values = [statistic([rows[at] for at in each]) for each in draws.tolist()]
    low, high = np.quantile(values, [0.025, 0.975])
    return float(low), float(high)
