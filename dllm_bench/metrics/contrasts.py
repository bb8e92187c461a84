"""The one interval: a jackknife over items, widened for the items that a small sample misses."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy import special

from dllm_bench.metrics.counts import ANSWERS, Counts, ItemCounts, LeaveOneOut
from dllm_bench.metrics.intervals import TAIL, Estimate, Values, effective_trials, wilson
from dllm_bench.metrics.measure import Measure, Scale, Source
from dllm_bench.store.jsonl import Line

# The error is widened as if there were this many more items, half far above the rest and half far
# below. A score gets more of them, since its whole change may come from a few rare answers.
UNSEEN_ITEMS = 2
UNSEEN_SCORED_ITEMS = 4


@lru_cache
def student_quantile(freedom: float, tail: float) -> float:
    return float(special.stdtrit(freedom, 1 - tail))


@dataclass(frozen=True)
class Contrast:
    """A run's value of a measure, or its ratio to or difference from another run's value."""

    value: float
    error: float  # the standard error; for a ratio, that of its logarithm
    freedom: float  # the degrees of freedom of `error`
    fewest_items: int  # in any one task
    scale: Scale
    trials: float | None = None  # only for one run's proportion, which has Wilson's interval
    step: float = 0.0  # by how much one unusual item moves the value, in the units of `error`

    def interval(self, tail: float = TAIL, steps: float = 0.0) -> Estimate:
        """Each end is moved out by so many `steps`. It may reach values that cannot occur."""
        extra = steps * self.step
        if self.trials:
            low, high = wilson(self.value / 100, self.trials, tail)
            return Estimate(self.value, 100 * low - extra, 100 * high + extra)
        half_width = student_quantile(self.freedom, tail) * self.error + extra
        if not math.isfinite(half_width):
            return Estimate(self.value)
        if not self.scale.is_ratio:
            return Estimate(self.value, self.value - half_width, self.value + half_width)
        with np.errstate(over="ignore"):
            factor = float(np.exp(half_width))
        return Estimate(self.value, self.value / factor, self.value * factor)

    @property
    def estimate(self) -> Estimate:
        """The 95% interval that readers see, without the values that cannot occur."""
        value, low, high = self.interval()
        if low is None or high is None:
            return Estimate(value)
        return Estimate(value, max(low, self.scale.lowest), min(high, self.scale.highest))

    def without_interval(self) -> "Contrast":
        return replace(self, error=math.nan, trials=None)


def scale_of_difference(scale: Scale) -> Scale:
    widest = scale.highest - scale.lowest
    return replace(scale, lowest=-widest, highest=widest)


def unusual_step(left_out: Values, swing: float) -> float:
    """How far an item moves the value if it lies as far out as any seen, and at least `swing`.

    `left_out` holds the value without each item in turn.
    """
    items = len(left_out)
    farthest = (items - 1) * np.abs(left_out - left_out.mean()).max()
    return float(max(swing, farthest) / items)


def widened_error(left_out: Values, step: float, unseen_items: int) -> float:
    jackknife_variance = (len(left_out) - 1) * left_out.var()
    return math.sqrt(jackknife_variance + unseen_items * step**2)


def contrast(
    measure: Measure, run: Counts, against: Counts | None = None, baseline: Counts | None = None
) -> Contrast | None:
    """The run's value, or its ratio to or difference from the value of `against`.

    It is None if these counts do not define it, as when a sum to divide by is 0.
    """
    scale = measure.scale
    baseline_sums = LeaveOneOut({} if baseline is None else baseline)
    with np.errstate(all="ignore"):
        values = measure.formula(LeaveOneOut(run), baseline_sums)
        size = abs(values[0])
        if against is not None:
            others = measure.formula(LeaveOneOut(against), baseline_sums)
            size = (size + abs(others[0])) / 2
            values = values / others if scale.is_ratio else values - others
            scale = scale_of_difference(scale)
        if not np.isfinite(values[0]):
            return None
        left_out = np.log(values[1:]) if scale.is_ratio else values[1:]
        is_score = measure.is_proportion or measure.source is Source.SCORES
        unseen_items = UNSEEN_SCORED_ITEMS if is_score else UNSEEN_ITEMS
        step = unusual_step(left_out, scale.swing or size)
        error = widened_error(left_out, step, unseen_items)
    trials = None
    if measure.is_proportion and against is None:
        trials = effective_trials(run["score"] / run[ANSWERS], float(run[ANSWERS].sum()))
    items = len(left_out)
    return Contrast(float(values[0]), error, items - 1, items, scale, trials, step)


def value_on(lines: Sequence[Line], measure: Measure) -> float | None:
    """The value of a measure that needs no baseline, without an interval."""
    if not lines:
        return None
    with np.errstate(all="ignore"):
        value = float(measure.formula(LeaveOneOut(ItemCounts(lines)), {})[0])
    return value if math.isfinite(value) else None


def score_difference(measure: Measure, scores: Values, against: Values) -> Estimate:
    """The difference between two runs' scores, from an array for each with one score an item."""
    answers = np.ones(len(scores))
    found = contrast(
        measure, {"score": scores, ANSWERS: answers}, {"score": against, ANSWERS: answers}
    )
    assert found
    return found.estimate


def mean_contrast(parts: Sequence[Contrast], data_sets: Sequence[str]) -> Contrast:
    """The mean over tasks, which for ratios is the geometric mean. `data_sets` names each one's.

    Tasks on one data set may share items, so their errors add up in full. Other errors are
    independent, and have Welch's degrees of freedom.
    """
    if len(parts) == 1:
        return parts[0]
    by_data_set = defaultdict(list)
    for part, data_set in zip(parts, data_sets, strict=True):
        by_data_set[data_set].append(part)
    groups = by_data_set.values()
    errors = np.array([sum(part.error for part in group) for group in groups]) / len(parts)
    freedoms = np.array([min(part.freedom for part in group) for group in groups])
    variance = (errors**2).sum()
    values = np.array([part.value for part in parts])
    scale = parts[0].scale
    with np.errstate(all="ignore"):
        freedom = variance**2 / (errors**4 / freedoms).sum()
        mean = np.exp(np.log(values).mean()) if scale.is_ratio else values.mean()
    if not freedoms.all():
        freedom = math.nan  # a task with one item has no error to add
    fewest_items = min(part.fewest_items for part in parts)
    step = max(part.step for part in parts) / len(parts)
    return Contrast(
        float(mean), math.sqrt(variance), float(freedom), fewest_items, scale, step=step
    )
