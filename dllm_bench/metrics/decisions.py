"""Paired intervals for any quantity, and the rule that turns them into a claim's verdict."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from dllm_bench.metrics.intervals import Estimate
from dllm_bench.metrics.quantities import Counts, Quantity

HOLDS, FAILS, UNDECIDED = "holds", "fails", "undecided"
TAIL = 0.025  # on each side of a 95% interval
FEWEST_ITEMS = 8  # on fewer, no interval is trusted to give a verdict
MOST_ERRORS = 0.1  # with a larger share of errors, the items that are left are no fair sample


@dataclass(frozen=True)
class Contrast:
    """An estimate with its standard error. For a ratio, both are of its logarithm."""

    centre: float
    error: float
    freedom: float  # the degrees of freedom of `error`
    fewest_items: int  # in any one task
    is_ratio: bool
    largest: float = math.inf  # no value lies further from 0

    def interval(self, tail: float = TAIL) -> Estimate:
        half = float(special.stdtrit(self.freedom, 1 - tail)) * self.error
        numbers = [self.centre, self.centre - half, self.centre + half]
        with np.errstate(over="ignore"):
            value, low, high = np.exp(numbers).tolist() if self.is_ratio else numbers
        return Estimate(value, low, high) if math.isfinite(half) else Estimate(value)

    def possible_interval(self) -> Estimate:
        """For the reader: on a few items the interval reaches values that cannot occur."""
        value, low, high = self.interval()
        if low is None or high is None:
            return Estimate(value)
        return Estimate(value, max(low, -self.largest), min(high, self.largest))


def leave_one_out(counts: Counts) -> Counts:
    """Row 0 holds the sums over all items, and row i the sums without item i."""
    return {
        name: values.sum(axis=0) - np.concatenate([np.zeros_like(values[:1]), values])
        for name, values in counts.items()
    }


def contrast(
    quantity: Quantity, ours: Counts, theirs: Counts | None = None, baseline: Counts | None = None
) -> Contrast | None:
    """Our value, or its ratio to theirs or difference from it. None if that is undefined.

    The error is the jackknife's, over items. It is widened as if there were two more items, one
    far above the rest and one far below, because a small sample often misses the unusual items.
    Those two lie as far out as the most unusual item seen, and at least the quantity's `swing`.
    A score gets four such items, since its whole change may come from a few rare answers.
    """
    base, count = leave_one_out(baseline or {}), len(ours["answers"])
    with np.errstate(all="ignore"):
        sides = [quantity.formula(leave_one_out(side), base) for side in (ours, theirs) if side]
        sides = [np.log(side) if quantity.is_ratio else side for side in sides]
        values = sides[0] - sum(sides[1:])
        swing = quantity.swing or np.mean([abs(side[0]) for side in sides])
        farthest = (count - 1) * np.abs(values[1:] - values[1:].mean()).max()
        unseen = 4 if quantity.source == "scores" else 2
        variance = (count - 1) * values[1:].var() + unseen * (max(swing, farthest) / count) ** 2
    if not np.isfinite(values[0]):
        return None
    centre, error = float(values[0]), math.sqrt(variance)
    return Contrast(centre, error, count - 1, count, quantity.is_ratio, quantity.largest)


def mean_contrast(parts: Sequence[Contrast], data_sets: Sequence[str]) -> Contrast:
    """The mean over tasks, which for ratios is the geometric mean. `data_sets` names each one's.

    Tasks on one data set may share items, so their errors add up in full. Other errors are
    independent, and have Welch's degrees of freedom.
    """
    groups = defaultdict(list)
    for part, data_set in zip(parts, data_sets, strict=True):
        groups[data_set].append(part)
    variances = np.array([sum(p.error for p in own) / len(parts) for own in groups.values()]) ** 2
    freedoms = np.array([min(p.freedom for p in own) for own in groups.values()])
    with np.errstate(all="ignore"):
        freedom = variances.sum() ** 2 / (variances**2 / freedoms).sum()
    return Contrast(
        sum(part.centre for part in parts) / len(parts),
        math.sqrt(variances.sum()),
        float(freedom),
        min(part.fewest_items for part in parts),
        parts[0].is_ratio,
        parts[0].largest,
    )


@dataclass(frozen=True)
class Comparison:
    """The statement that a contrast lies above one bound, below another, or between the two."""

    contrast: Contrast
    above: float | None = None
    below: float | None = None

    def verdict(self, comparisons: int = 1) -> str:
        """`comparisons` is how many the claim has; they share its risk of failing wrongly."""
        above = -math.inf if self.above is None else self.above
        below = math.inf if self.below is None else self.below
        _, low, high = self.contrast.interval()
        _, lowest, highest = self.contrast.interval(TAIL / comparisons)
        if self.contrast.fewest_items < FEWEST_ITEMS:
            return UNDECIDED
        if low is not None and high is not None and above < low and high < below:
            return HOLDS
        if lowest is not None and highest is not None and (highest < above or below < lowest):
            return FAILS
        return UNDECIDED

    @property
    def margin(self) -> float:
        """How far the estimate lies inside the nearer bound; below 0 if it lies outside."""
        value = self.contrast.interval().value
        return min(
            math.inf if self.above is None else value - self.above,
            math.inf if self.below is None else self.below - value,
        )

    @property
    def support(self) -> float:
        """By how many half-widths of its interval the estimate lies inside the nearer bound."""
        value, low, high = self.contrast.interval()
        if low is None or high is None or not low < value < high:
            return 0.0
        return min(
            math.inf if self.above is None else (value - self.above) / (value - low),
            math.inf if self.below is None else (self.below - value) / (high - value),
        )


def decide(comparisons: Sequence[Comparison], is_complete: bool = True) -> str:
    """A claim says that all its comparisons are true.

    It holds only if each does, so many comparisons cannot make a false claim hold more often.
    It fails if any does, which needs Bonferroni's correction. With some comparisons missing it
    can still fail, but it cannot hold.
    """
    verdicts = {comparison.verdict(len(comparisons)) for comparison in comparisons}
    if FAILS in verdicts:
        return FAILS
    return HOLDS if is_complete and verdicts == {HOLDS} else UNDECIDED
