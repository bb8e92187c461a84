"""An estimate with its 95% interval, and the textbook statistics that the measures use."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

Values = NDArray[np.float64]
TAIL = 0.025  # on each side of a 95% interval


class Estimate(NamedTuple):
    value: float
    low: float | None = None
    high: float | None = None

    def contains(self, value: float) -> bool:
        return self.low is not None and self.high is not None and self.low <= value <= self.high


def interval_names(name: str) -> tuple[str, str]:
    return f"{name}_low", f"{name}_high"


def interval_columns(name: str, estimate: Estimate | None) -> dict[str, float | None]:
    """An estimate as the columns NAME, NAME_low and NAME_high."""
    names = (name, *interval_names(name))
    return dict(zip(names, estimate or (None, None, None), strict=True))


def wilson(share: float, trials: float, tail: float = TAIL) -> tuple[float, float]:
    z = float(special.ndtri(1 - tail))
    centre = (share * trials + z**2 / 2) / (trials + z**2)
    half_width = z * (trials * share * (1 - share) + z**2 / 4) ** 0.5 / (trials + z**2)
    # Rounding must not put a share of 0 or 1 outside its own interval.
    return max(0.0, min(share, centre - half_width)), min(1.0, max(share, centre + half_width))


def effective_trials(shares: Values, answers: float) -> float:
    """The sample size for Wilson's interval, from each item's share of right answers.

    It is the number of items if an item's seeds always agree, and at most the number of answers.
    """
    mean = float(shares.mean())
    items = len(shares)
    if answers == items or not 0 < mean < 1:
        return items
    variance = max(float(shares.var()), 1e-12)
    return min(answers, items * mean * (1 - mean) / variance)


def mcnemar(differences: Values) -> float:
    """The exact two-sided p-value, from the items that one side wins."""
    wins = int((differences > 1e-9).sum())
    losses = int((differences < -1e-9).sum())
    return min(1.0, 2 * float(special.bdtr(min(wins, losses), wins + losses, 0.5)))
