"""How fast each decoder is at the baseline's accuracy. docs/metrics.md explains the method."""

import math
import zlib
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dllm_bench.metrics.frontier.aup import aup_with_ceiling
from dllm_bench.metrics.intervals import TAIL, Estimate, Values

RESAMPLES = 2000
# With Jeffreys' 0.5, an interval lies wholly above the truth in up to a tenth of simulated runs.
UNSEEN_ITEM_WEIGHT = 1.5
UNSEEN_LOSS = 4  # with no item lost, the bootstrap leaves a loss of about this many items open
POWER_FACTOR = 7.85  # (1.96 + 0.84) ** 2, for 95% confidence and 80% power
# How far the curve may bend between two settings. With less, coarse grids cover too seldom.
BEND_SPREAD = 1.1
ROUNDING = 1e-4  # in points, so that a loss of exactly the tolerance is within it


class Rate(NamedTuple):
    """Tokens over a cost, which is passes, seconds or FLOPs."""

    tokens: Values
    cost: Values


@dataclass(frozen=True)
class Curve:
    """One decoder. Its arrays have a row for each setting, and a column for each item.

    The settings run from slow to fast. All the curves that are compared have the same items.
    """

    name: str
    right: Values  # from 0 to 1
    tpf: Rate
    tps: Rate | None = None
    baseline_index: int | None = None  # the setting that is the baseline itself, if any
    per_flop: Rate | None = None


@dataclass(frozen=True)
class Score:
    """One metric of one decoder."""

    estimate: Estimate | None  # None if the decoder never reaches the accuracy
    draws: Values  # the value in each resample; 0 where the decoder does not reach the accuracy
    ceilings: Values  # the same, if the accuracy lasted until the next faster setting

    def is_above(self, other: "Score") -> bool:
        is_ahead = self.estimate is not None and (
            other.estimate is None or self.estimate.value > other.estimate.value
        )
        return is_ahead and float(np.mean(self.draws <= other.ceilings)) < TAIL


@dataclass(frozen=True)
class CurveScores:
    # By name: matched_tpf and aup, and matched_tps and matched_flops if the runs have the counts.
    # The last is in tokens for each FLOP here, so that more is better in all of them.
    scores: dict[str, Score]
    settings_within: int  # how many of the slowest settings the fit keeps within the tolerance
    least_tolerance: float  # in points: the smallest at which it is shown to keep the accuracy
    items_needed: int | None  # to show that at the given tolerance; None if it loses more


@lru_cache(maxsize=1)
def item_weights(count: int) -> NDArray[np.float32]:
    """Rubin's Bayesian bootstrap, which all decoders share. Row 0 is the data as it is."""
    shape = (1 + RESAMPLES, count)
    weights = np.random.default_rng(0).standard_exponential(shape, dtype=np.float32)
    weights[0] = 1
    return weights


def weighted_sums(values: Values) -> Values:
    """A row for each row of `item_weights`, and a column for each setting."""
    return (item_weights(values.shape[1]) @ values.T.astype(np.float32)).astype(np.float64)


def resampled_accuracy(
    curve: Curve, baseline: Values, random: np.random.Generator
) -> tuple[Values, Values]:
    """The accuracy, and its change against the baseline's, in points.

    Each resample also holds an unseen item that the decoder wins and one that it loses. Without
    them, agreement on a few items would pass for certainty.
    """
    items = weighted_sums(np.ones((1, len(baseline))))
    won, lost = random.gamma(UNSEEN_ITEM_WEIGHT, size=(2, *items.shape))
    won[0] = lost[0] = 0
    items = items + won + lost
    change = (weighted_sums(curve.right - baseline) + won - lost) / items
    if curve.baseline_index is not None:
        change[:, curve.baseline_index] = 0
    return 100 * (weighted_sums(curve.right) + won) / items, 100 * change


def crossing(slack: Values) -> tuple[NDArray[np.intp], Values]:
    """Where each row's falling least-squares fit crosses 0.

    Returns how many fitted values are above 0, and how far a straight line gets from the last of
    them towards the next. The fit is the slope of the running sum's concave hull, so it crosses
    at that sum's peak.
    """
    sums = np.cumsum(np.pad(slack, ((0, 0), (1, 0))), axis=1)
    within = sums.argmax(axis=1)
    steps = np.arange(sums.shape[1]) - within[:, None]
    slopes = (sums - sums.max(axis=1, keepdims=True)) / np.where(steps, steps, 1)
    inside = np.where(steps < 0, slopes, np.inf).min(axis=1)
    outside = np.where(steps > 0, slopes, -np.inf).max(axis=1)
    crosses = (within > 0) & (within < slack.shape[1])
    return within, np.divide(inside, inside - outside, np.zeros_like(inside), where=crosses)


def least_loss(change: Values) -> Values:
    """The points that each row's fit loses at the slowest setting, where it is highest."""
    running_means = np.cumsum(change, axis=1) / np.arange(1, change.shape[1] + 1)
    return np.maximum(0, -running_means.max(axis=1))


def items_needed(tolerance: float, loss: float, differing: float) -> int | None:
    """To show, four times in five, that a decoder is within the tolerance. All three are shares."""
    if loss >= tolerance:
        return None
    for_unseen_losses = UNSEEN_LOSS / tolerance
    for_differing_answers = POWER_FACTOR * differing / (tolerance - loss) ** 2
    return math.ceil(max(for_unseen_losses, for_differing_answers))


def mixed_rate(
    sums: Rate, within: NDArray[np.intp], share: Values | float, baseline_index: int | None
) -> Values:
    """The rate if `share` of the items use the first setting that is not within the tolerance."""
    rows = np.arange(len(sums.cost))
    inside = within - 1
    outside = within.clip(0, sums.cost.shape[1] - 1)

    def mixed(counts: Values) -> Values:
        return (1 - share) * counts[rows, inside] + share * counts[rows, outside]

    rate = np.where(within > 0, mixed(sums.tokens) / mixed(sums.cost), 0)
    if baseline_index is None:
        return rate
    # The baseline keeps its own accuracy, so its decoder is never slower than that setting.
    return np.maximum(rate, sums.tokens[:, baseline_index] / sums.cost[:, baseline_index])


def best_rate_within(sums: Rate, within: NDArray[np.intp]) -> Values:
    """The highest rate of the settings that are within the tolerance, or 0 if there is none."""
    is_within = np.arange(sums.cost.shape[1]) < within[:, None]
    return np.where(is_within, sums.tokens / sums.cost, 0).max(axis=1)


def score_of(values: Values, ceilings: Values, exists: bool = True) -> Score:
    value = float(values[0])
    low, high = np.quantile(values[1:], [TAIL, 1 - TAIL]).tolist()
    estimate = Estimate(value, min(low, value), max(high, value)) if exists else None
    return Score(estimate, values[1:], ceilings[1:])


def resampled_rate(rate: Rate) -> Rate:
    return Rate(weighted_sums(rate.tokens), weighted_sums(rate.cost))


def measure_curves(curves: list[Curve], baseline: Values, tolerance: float) -> list[CurveScores]:
    """`baseline` holds each item's score from 0 to 1, and `tolerance` is in points."""
    randoms = [np.random.default_rng(zlib.crc32(curve.name.encode())) for curve in curves]
    resampled = [
        resampled_accuracy(curve, baseline, random)
        for curve, random in zip(curves, randoms, strict=True)
    ]
    best = np.max([accuracy.max(axis=1) for accuracy, _ in resampled], axis=0)
    measured = []
    for curve, random, (accuracy, change) in zip(curves, randoms, resampled, strict=True):
        within, share = crossing(change + tolerance + ROUNDING)
        # The curve need not be straight between two settings, so each resample bends it.
        share[1:] **= random.lognormal(0, BEND_SPREAD, RESAMPLES)
        is_reached = within[0] > 0 or curve.baseline_index is not None
        scores = {}
        rates = {
            "matched_tpf": curve.tpf,
            "matched_tps": curve.tps,
            "matched_flops": curve.per_flop,
        }
        for name, rate in rates.items():
            if rate:
                sums = resampled_rate(rate)
                speeds = mixed_rate(sums, within, share, curve.baseline_index)
                if rate is curve.per_flop:  # a setting with fewer passes may need more FLOPs
                    speeds = np.maximum(speeds, best_rate_within(sums, within))
                at_next_setting = mixed_rate(sums, within, 1.0, curve.baseline_index)
                scores[name] = score_of(speeds, np.maximum(speeds, at_next_setting), is_reached)
        tokens, passes = resampled_rate(curve.tpf)
        scores["aup"] = score_of(*aup_with_ceiling(tokens / passes, accuracy, best))
        losses = least_loss(change)
        least_tolerance = float(np.quantile(losses[1:], 1 - TAIL, method="higher"))
        differing = float(np.abs(curve.right[0] - baseline).mean())
        needed = items_needed(tolerance / 100, float(losses[0]) / 100, differing)
        measured.append(CurveScores(scores, int(within[0]), least_tolerance, needed))
    return measured
