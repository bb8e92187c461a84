"""Made-up items for the forecast, drawn as if a paper's published figures were the truth.

They pass through the code that measures real items. The spreads are assumptions, and none of them
has been checked on a real model.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from dllm_bench.hashing import seed_from
from dllm_bench.metrics.contrasts import Contrast, contrast
from dllm_bench.metrics.counts import ANSWERS, Counts
from dllm_bench.metrics.intervals import Values
from dllm_bench.metrics.measure import Measure, Source, per
from dllm_bench.metrics.promotion import blocks_reached

# The standard deviations of logarithms, from item to item.
LENGTH_SPREAD = 0.4
DIFFICULTY_SPREAD = 0.3
DECODERS_LENGTH_SPREAD = 0.25
DECODERS_RATE_SPREAD = 0.2
DYNAMICS_SPREAD = 0.5  # of delays, flips and any other amount
BLOCKS_AN_ANSWER = 5
USUAL_ACCURACY = 70.0  # where no row of a task has a published one
SPEED_FIGURES = ("speedup", "tps", "tpf", "passes", "alpha_fit")


@dataclass(frozen=True)
class Truth:
    """Of one cell."""

    name: str  # it seeds the cell's items
    figures: dict[str, float]  # by measure

    def over(self, baseline: "Truth", name: str) -> float | None:
        if name in self.figures and name in baseline.figures:
            return self.figures[name] / baseline.figures[name]
        return None

    def knows(self, measure: Measure) -> bool:
        if measure.source is Source.SCORES:
            return "accuracy" in self.figures
        if is_about_speed(measure):
            return any(name in self.figures for name in SPEED_FIGURES)
        return measure.name in self.figures


def is_about_speed(measure: Measure) -> bool:
    """Rates and gains have a fixed swing, which a share of positions has not."""
    return measure.scale.is_ratio or (measure.needs_baseline and measure.scale.swing is not None)


class DrawnTask:
    """The items of one model and task. Two rows differ on the share `differing` of answers."""

    def __init__(
        self, seed: str, baseline: Truth, items: int, seeds: int, differing: float
    ) -> None:
        self._seed = seed
        self._baseline = baseline
        self._items = items
        self._seeds = seeds
        self._differing = differing

    def counts(self, measure: Measure, rows: list[Truth]) -> "DrawnCounts":
        """`rows` are the method, and the one that it is set against if there is one."""
        if measure.source is Source.SCORES:
            other = rows[1] if rows[1:] else self._baseline
            own, others = self._scores(measure, rows[0], other)
            return DrawnCounts(measure, own, others if rows[1:] else None, others)
        if is_about_speed(measure):
            sides = [self._speeds(measure, row) for row in rows]
            baseline = self._speeds(measure, self._baseline)
            return DrawnCounts(measure, sides[0], sides[1] if sides[1:] else None, baseline)
        sides = [self._amounts(measure, row) for row in rows]
        as_amount = replace(measure, formula=per("amount", "answer_tokens"))
        return DrawnCounts(as_amount, sides[0], sides[1] if sides[1:] else None, None)

    def _random(self, *names: str) -> np.random.Generator:
        return np.random.default_rng(seed_from(self._seed, *names))

    def _factors(self, spread: float, *names: str) -> Values:
        """Log-normal, with a mean of 1."""
        return self._random(*names).lognormal(-(spread**2) / 2, spread, self._items)

    def _lengths(self, row: Truth) -> Values:
        shared = self._factors(LENGTH_SPREAD, "length")
        return shared * self._factors(DECODERS_LENGTH_SPREAD, "length", row.name)

    def _amounts(self, measure: Measure, row: Truth) -> Counts:
        lengths = self._lengths(row)
        factors = self._factors(DYNAMICS_SPREAD, measure.name, row.name)
        amounts = row.figures.get(measure.name, 0.0) * factors * lengths
        return {"answer_tokens": lengths, "amount": amounts}

    def _speeds(self, measure: Measure, row: Truth) -> Counts:
        baseline = self._baseline
        speedup = row.figures.get("speedup") or row.over(baseline, "tps")
        gain = row.over(baseline, "tpf") or baseline.over(row, "passes")
        gain = gain or (speedup or 1.0) * row.figures.get("r", 1.0)
        tokens = BLOCKS_AN_ANSWER * self._lengths(row)
        effort = self._factors(DIFFICULTY_SPREAD, "difficulty")
        effort *= self._factors(DECODERS_RATE_SPREAD, "rate", row.name)
        blocks = np.maximum(1, np.round(tokens))
        reached = (np.arange(blocks.max()) < blocks[:, None]).astype(float)
        work = (blocks if measure.needs_overlap else tokens) / gain
        if measure.needs_overlap and "alpha_fit" in row.figures:
            passes_by_block = np.cumsum((-row.figures["alpha_fit"]) ** np.arange(blocks.max()))
            work = reached @ passes_by_block
        passes = work * effort / baseline.figures.get("tpf", 1.0)
        seconds = tokens * effort / (speedup or gain) / baseline.figures.get("tps", 1.0)
        counts: dict[object, Values] = {ANSWERS: np.ones(self._items), "answer_tokens": tokens}
        counts |= dict.fromkeys(("passes", "serving_passes"), passes)
        counts |= dict.fromkeys(("seconds", "pass_seconds", "decode_seconds"), seconds)
        return counts | {blocks_reached: reached}

    def _scores(self, measure: Measure, row: Truth, other: Truth) -> tuple[Counts, Counts]:
        """A judge's scores are drawn as the two whole marks around their mean."""
        theirs = other.figures.get("accuracy", row.figures.get("accuracy", USUAL_ACCURACY))
        change = row.figures.get("accuracy", theirs) - theirs
        unit = 1 if measure.if_judged is None else 100
        lowest, right = divmod(min(theirs / unit, math.nextafter(measure.scale.highest, 0)), 1)
        differing = max(self._differing, abs(change) / unit)
        gained = (differing + change / unit) / 2
        lost = differing - gained
        # The unit interval holds the gained answers, the lost ones, and those that both get right.
        draws = self._random("scores", row.name, other.name).random((self._items, self._seeds))
        both = (differing <= draws) & (draws < gained + right)
        own = both | (draws < gained)
        others = both | ((gained <= draws) & (draws < gained + lost))
        answers = np.full(self._items, float(self._seeds))
        return (
            {"score": (lowest + own).sum(axis=1), ANSWERS: answers},
            {"score": (lowest + others).sum(axis=1), ANSWERS: answers},
        )


@dataclass(frozen=True)
class DrawnCounts:
    measure: Measure
    run: Counts
    against: Counts | None
    baseline: Counts | None

    def contrast_on(self, items: int) -> Contrast | None:
        """On the first so many items. It is None for a measure whose counts are not drawn."""

        def first(counts: Counts | None) -> Counts | None:
            return counts and {name: values[:items] for name, values in counts.items()}

        try:
            return contrast(
                self.measure, first(self.run) or {}, first(self.against), first(self.baseline)
            )
        except KeyError:
            return None
