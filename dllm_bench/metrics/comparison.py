"""A run against its baseline, on the items that both have finished."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dllm_bench.metrics import intervals
from dllm_bench.metrics.estimates import CORRECT, JUDGED, item_means, item_sums, scores_by_key
from dllm_bench.metrics.intervals import Estimate
from dllm_bench.metrics.likeness import Aspect, why_unlike
from dllm_bench.metrics.promotion import blocks_reached, fit_alpha, solve_alpha
from dllm_bench.metrics.run_data import RunData
from dllm_bench.metrics.timing import SharedTimings, shared_timings
from dllm_bench.metrics.totals import clock_name, pass_clock, rate, ratio, total
from dllm_bench.store.jsonl import Line


@dataclass(frozen=True)
class Pair:
    """Whatever `why_unlike` forbids to compare is empty here."""

    run: RunData
    baseline: RunData
    ignoring: Collection[str] = ()  # the options that are meant to differ

    def why_unlike(self, aspect: Aspect) -> str | None:
        return why_unlike(self.run, self.baseline, aspect, self.ignoring)

    @cached_property
    def keys(self) -> list[str]:
        """Of the answers that both runs have."""
        if self.why_unlike(Aspect.COUNTS):
            return []
        return [key for key in self.run.samples if key in self.baseline.samples]

    @cached_property
    def timings(self) -> SharedTimings | None:
        if self.why_unlike(Aspect.TIMES):
            return None
        return shared_timings([self.run, self.baseline], self.keys)

    def score_changes(self, score: str = CORRECT) -> dict[str, float]:
        """By key, the run's score minus the baseline's."""
        if self.why_unlike(Aspect.SCORES):
            return {}
        ours, theirs = scores_by_key(self.run, score), scores_by_key(self.baseline, score)
        return {key: ours[key] - theirs[key] for key in ours if key in theirs}

    def score_change(self, score: str = CORRECT) -> tuple[Estimate | None, float | None]:
        """The mean change, and McNemar's p."""
        changes = item_means(self.run, self.score_changes(score))
        if not len(changes):
            return None, None
        if score in JUDGED:
            return intervals.mean_of(changes), None
        return intervals.paired_difference(changes).times(100), intervals.mcnemar(changes)

    def alpha(self) -> Estimate | None:
        tpf_ratio = relative_rate(self.run, self.baseline, self.keys, "answer_tokens", "passes")
        return tpf_ratio.minus(1) if tpf_ratio else None

    def alpha_fit(self) -> Estimate | None:
        value = fitted_alpha(self.run, self.baseline, self.keys)
        if value is None:
            return None
        ours, theirs = lines_at(self.run, self.keys), lines_at(self.baseline, self.keys)
        counts = [
            [own["passes"], other["passes"], len(other["blocks"])]
            for own, other in zip(ours, theirs, strict=True)
        ]
        reached = blocks_reached([len(sample["blocks"]) for sample in ours])
        rows = item_sums(self.run, dict(zip(self.keys, np.hstack([counts, reached]), strict=True)))
        if len(rows) < 2:
            return Estimate(value)
        sums = intervals.resampling_weights(len(rows)) @ rows
        passes, baseline_passes, baseline_blocks = sums[:, :3].T
        resampled = solve_alpha(sums[:, 3:], passes * baseline_blocks / baseline_passes)
        return intervals.percentile_estimate(value, resampled)

    @property
    def pass_clock(self) -> str:
        return pass_clock(*(self.timings.runs if self.timings else ()))

    def timed_rate(self, top: str, bottom: str) -> Estimate | None:
        """The run's Σtop / Σbottom over the baseline's, where one of the two is a clock."""
        if not self.timings:
            return None
        run, baseline = self.timings.runs
        return relative_rate(run, baseline, self.timings.keys, top, bottom)

    def columns(self) -> dict[str, Any]:
        """Every ratio, without intervals."""
        if not self.keys:
            return {}
        columns = {
            "paired_n": len(self.keys),
            "alpha": plain_alpha(self.run, self.baseline, self.keys),
            "alpha_fit": fitted_alpha(self.run, self.baseline, self.keys),
        }
        return columns | (time_ratios(self.timings) if self.timings else {})


def lines_at(run: RunData, keys: Collection[str]) -> list[Line]:
    return [run.samples[key] for key in keys]


def relative_rate(
    run: RunData, baseline: RunData, keys: Collection[str], top: str, bottom: str
) -> Estimate | None:
    rows = {
        key: [side.samples[key][count] for side in (run, baseline) for count in (top, bottom)]
        for key in sorted(keys)
    }
    return intervals.rate_ratio(item_sums(run, rows))


def plain_alpha(run: RunData, baseline: RunData, keys: Collection[str]) -> float | None:
    tpfs = (rate(lines_at(side, keys), "answer_tokens", "passes") for side in (run, baseline))
    tpf_ratio = ratio(*tpfs)
    return None if tpf_ratio is None else tpf_ratio - 1


def time_ratios(timings: SharedTimings) -> dict[str, Any]:
    """A margin takes its alpha from the timed answers too, so that it agrees with the speed-up."""
    run, baseline = timings.runs
    keys = list(run.samples)
    ours, theirs = lines_at(run, keys), lines_at(baseline, keys)

    def relative(top: str, bottom: str) -> float | None:
        return ratio(rate(ours, top, bottom), rate(theirs, top, bottom))

    clock = pass_clock(run, baseline)
    r = relative(clock, "passes")
    fitted = fitted_alpha(run, baseline, keys)

    def margin(gain: float | None) -> float | None:
        return None if gain is None or r is None else gain - (r - 1)

    return {
        "side_by_side": timings.is_in_turn,
        "paired_timed_n": len(keys),
        "speedup": relative("answer_tokens", "seconds"),
        "decode_speedup": relative("answer_tokens", clock),
        "latency_ratio": ratio(total(theirs, "seconds"), total(ours, "seconds")),
        "r": r,
        "r_clock": clock_name(run, baseline),
        "r_wall": relative("decode_seconds", "passes"),
        "break_even_margin": margin(plain_alpha(run, baseline, keys)),
        "break_even_margin_fit": margin(fitted),
        "predicted_speedup": None if fitted is None else ratio(1 + fitted, r),
    }


def can_fit_alpha(run: RunData, baseline: RunData) -> bool:
    """Whether the run overlaps blocks that the baseline decodes one by one, at the same size."""

    def sizes(side: RunData) -> set[float]:
        return {s["committed_tokens"] / len(s["blocks"]) for s in side.samples.values()}

    ours, theirs = (side.manifest["identity"]["decoder_options"] for side in (run, baseline))
    return "promote" in ours and "promote" not in theirs and sizes(run) == sizes(baseline)


def fitted_alpha(run: RunData, baseline: RunData, keys: Collection[str]) -> float | None:
    if not keys or not can_fit_alpha(run, baseline):
        return None
    ours, theirs = lines_at(run, keys), lines_at(baseline, keys)
    native_passes = total(theirs, "passes") / sum(len(sample["blocks"]) for sample in theirs)
    blocks = [len(sample["blocks"]) for sample in ours]
    return fit_alpha(blocks, total(ours, "passes"), native_passes)
