"""95% intervals and tests. The unit is the item: an item's seeds are averaged first."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

Values = NDArray[np.float64]
Z = float(special.ndtri(0.975))
RESAMPLES = 2000


class Estimate(NamedTuple):
    value: float
    low: float | None = None
    high: float | None = None

    def times(self, factor: float) -> "Estimate":
        return Estimate(self.value * factor, *(b and b * factor for b in (self.low, self.high)))

    def minus(self, amount: float) -> "Estimate":
        low, high = (None if end is None else end - amount for end in (self.low, self.high))
        return Estimate(self.value - amount, low, high)

    def contains(self, value: float) -> bool:
        return self.low is not None and self.high is not None and self.low <= value <= self.high


def wilson(successes: float, trials: float) -> tuple[float, float]:
    centre = (successes + Z**2 / 2) / (trials + Z**2)
    half = Z * (successes * (trials - successes) / trials + Z**2 / 4) ** 0.5 / (trials + Z**2)
    return max(0.0, centre - half), min(1.0, centre + half)


def proportion(shares: Values, answers: int) -> Estimate:
    """Wilson's interval, from each item's share of right answers.

    Under several seeds it is taken at the effective sample size: the number of items if the seeds
    always agree, and at most the number of `answers`.
    """
    mean, size = float(shares.mean()), float(len(shares))
    if 0 < mean < 1 and answers > size:
        size = min(answers, size * mean * (1 - mean) / max(float(shares.var()), 1e-12))
    return Estimate(mean, *wilson(mean * size, size))


def mean_of(values: Values) -> Estimate:
    """Student's interval."""
    mean, count = float(values.mean()), len(values)
    if count < 2:
        return Estimate(mean)
    half = float(special.stdtrit(count - 1, 0.975) * values.std(ddof=1) / count**0.5)
    return Estimate(mean, mean - half, mean + half)


def paired_difference(differences: Values) -> Estimate:
    """Bonett and Price's interval for two proportions on the same items.

    It adds one item that each side wins, so that two runs that agree on few items are not
    declared equal with certainty.
    """
    padded = np.append(differences, [-1, 1])
    centre, half = float(padded.mean()), float(Z * padded.std() / len(padded) ** 0.5)
    return Estimate(float(differences.mean()), max(-1.0, centre - half), min(1.0, centre + half))


def mcnemar(differences: Values) -> float:
    """The exact two-sided p-value, from the items that one side wins."""
    wins, losses = int((differences > 1e-9).sum()), int((differences < -1e-9).sum())
    return min(1.0, 2 * float(special.bdtr(min(wins, losses), wins + losses, 0.5)))


@lru_cache(maxsize=4)
def resampling_weights(count: int) -> NDArray[np.float32]:
    """How often each item is drawn in each resample."""
    random = np.random.default_rng(0)
    weights = np.empty((RESAMPLES, count), dtype=np.float32)
    for row in weights:
        row[:] = np.bincount(random.integers(count, size=count), minlength=count)
    return weights


def rate_ratio(columns: ArrayLike) -> Estimate | None:
    """(Σa / Σb) / (Σc / Σd) for rows (a, b, c, d), with a percentile bootstrap over the rows."""
    rows = np.asarray(columns, dtype=np.float64).reshape(-1, 4)
    a, b, c, d = rows.sum(axis=0)
    if not (b and c and d):
        return None
    value = float(a / b * d / c)
    if len(rows) < 2:
        return Estimate(value)
    a, b, c, d = (resampling_weights(len(rows)) @ rows.astype(np.float32)).T.astype(np.float64)
    with np.errstate(divide="ignore", invalid="ignore"):
        return percentile_estimate(value, a * d / (b * c))


def percentile_estimate(value: float, resampled: Values) -> Estimate:
    """It has no interval if some resample has no value, as when it holds only empty answers."""
    if not np.isfinite(resampled).all():
        return Estimate(value)
    low, high = np.quantile(resampled, [0.025, 0.975]).tolist()
    # The resamples are summed in single precision, which must not put the value outside.
    return Estimate(value, min(low, value), max(high, value))


def equal_weight_mean(estimates: Sequence[Estimate]) -> Estimate:
    """Of independent estimates. Each side's distances add in quadrature (Zou's MOVER)."""
    values, lows, highs = np.array(estimates, dtype=np.float64).T
    mean = float(values.mean())
    below, above = (float(np.linalg.norm(ends - values)) / len(values) for ends in (lows, highs))
    return Estimate(mean) if np.isnan(below + above) else Estimate(mean, mean - below, mean + above)
