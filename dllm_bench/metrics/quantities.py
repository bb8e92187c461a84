"""The quantities that a claim can be about, each a function of sums over items."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from dllm_bench.metrics.estimates import JUDGED, scores_by_key
from dllm_bench.metrics.intervals import Values
from dllm_bench.metrics.promotion import blocks_reached, solve_alpha
from dllm_bench.metrics.run_data import RunData
from dllm_bench.metrics.totals import pass_clock

Counts = dict[str, Values]  # the first axis is the item; after summing, it is the sample of items
Formula = Callable[[Counts, Counts], Values]  # from the sums of a method and of its baseline
Source = Literal["scores", "samples", "traces"]
SAMPLE_COUNTS = ("answer_tokens", "passes", "serving_passes")
CLOCKS = ("seconds", "decode_seconds", "model_seconds")
TRACE_COUNTS = ("flips", "pairs", "canvas_flips", "canvas_pairs")


@dataclass(frozen=True)
class Quantity:
    label: str
    source: Source
    formula: Formula
    # How far one unusual item may lie from the others; None means as far as their mean is from 0.
    swing: float | None = None
    largest: float = math.inf
    is_ratio: bool = False  # two methods are compared by their ratio, and not their difference
    is_timed: bool = False
    uses_baseline: bool = False
    is_fitted: bool = False


def per(top: str, bottom: str, factor: float = 1) -> Formula:
    return lambda ours, _: factor * ours[top] / ours[bottom]


def relative(top: str, bottom: str) -> Formula:
    return lambda ours, base: ours[top] / ours[bottom] / (base[top] / base[bottom])


def overhead(ours: Counts, _: Counts) -> Values:
    return 100 * (ours["decode_seconds"] / ours["model_seconds"] - 1)


def alpha(ours: Counts, base: Counts) -> Values:
    return relative("answer_tokens", "passes")(ours, base) - 1


def alpha_fit(ours: Counts, base: Counts) -> Values:
    native_passes = base["passes"] / base["blocks_reached"].sum(axis=1)
    return solve_alpha(ours["blocks_reached"], ours["passes"] / native_passes)


def margin(gain: Formula) -> Formula:
    return lambda ours, base: gain(ours, base) - relative("pass_seconds", "passes")(ours, base) + 1


def of_speed(label: str, formula: Formula, **traits: Any) -> Quantity:
    """For a ratio, the swing is on the scale of its logarithm."""
    traits.setdefault("is_ratio", True)
    return Quantity(label, "samples", formula, swing=0.4, **traits)


TIMED_RATIO = {"is_timed": True, "uses_baseline": True}
GAIN = {"is_ratio": False, "uses_baseline": True}
QUANTITIES = {
    "accuracy": Quantity(
        "accuracy", "scores", per("score", "answers", 100), swing=100, largest=100
    ),
    "judge_score": Quantity("judge's score", "scores", per("score", "answers"), swing=4, largest=5),
    "tps": of_speed("TPS", per("answer_tokens", "seconds"), is_timed=True),
    "decode_tps": of_speed("TPS", per("answer_tokens", "pass_seconds"), is_timed=True),
    "speedup": of_speed("speed-up", relative("answer_tokens", "seconds"), **TIMED_RATIO),
    "decode_speedup": of_speed(
        "speed-up", relative("answer_tokens", "pass_seconds"), **TIMED_RATIO
    ),
    "tpf": of_speed("TPF", per("answer_tokens", "passes")),
    "tpf_serving": of_speed("TPF", per("answer_tokens", "serving_passes")),
    "passes": of_speed("passes", per("passes", "answers")),
    "r": of_speed("r", relative("pass_seconds", "passes"), **TIMED_RATIO),
    "alpha": of_speed("α", alpha, **GAIN),
    "alpha_fit": of_speed("fitted α", alpha_fit, is_fitted=True, **GAIN),
    "break_even_margin": of_speed("α − (r − 1)", margin(alpha), is_timed=True, **GAIN),
    "break_even_margin_fit": of_speed(
        "fitted α − (r − 1)", margin(alpha_fit), is_timed=True, is_fitted=True, **GAIN
    ),
    "decoder_overhead": Quantity("decoder overhead (%)", "samples", overhead, is_timed=True),
    "delay": Quantity("acceptance delay", "traces", per("passes_waited", "positions")),
    "flip_rate": Quantity("flip rate (%)", "traces", per("flips", "pairs", 100)),
    "flip_rate_canvas": Quantity(
        "flip rate of the canvas (%)", "traces", per("canvas_flips", "canvas_pairs", 100)
    ),
}
# What three of the names mean in a table that counts as OBA's paper does.
DENOISING_ONLY = {"tps": "decode_tps", "speedup": "decode_speedup", "tpf": "tpf_serving"}


def answer_counts(
    run: RunData, source: Source, score: str, clock: str
) -> dict[str, dict[str, Any]]:
    """By the answer's key. Each entry also has its item's `id`."""
    if source == "scores":
        scores = scores_by_key(run, score).items()
        return {key: {"id": run.item_of(key), "score": value} for key, value in scores}
    if source == "samples":
        names = ("id", *SAMPLE_COUNTS, *CLOCKS)
        return {
            key: {name: sample[name] for name in names}
            | {"blocks": len(sample["blocks"]), "pass_seconds": sample[clock]}
            for key, sample in run.samples.items()
        }
    return {
        key: {
            **{name: trace[name] for name in ("id", *TRACE_COUNTS)},
            "positions": sum(trace["delays"]),
            "passes_waited": sum(delay * count for delay, count in enumerate(trace["delays"])),
        }
        for key, trace in run.traces.items()
    }


def paired_counts(
    runs: Sequence[RunData], source: Source, score: str
) -> tuple[list[str], list[Counts]]:
    """The keys of the answers that all the runs have, and each run's counts on those.

    An item's seeds are added up. Both lists are empty if the runs share no item.
    """
    answers = [answer_counts(run, source, score, pass_clock(*runs)) for run in runs]
    keys = sorted(set.intersection(*map(set, answers)))
    if not keys:
        return [], []
    items, item_of = np.unique([answers[0][key]["id"] for key in keys], return_inverse=True)

    def by_item(values: Any) -> Values:
        sums = np.zeros((len(items), *np.shape(values)[1:]))
        np.add.at(sums, item_of, values)
        return sums

    paired = []
    for own in answers:
        columns: dict[str, Any] = {
            name: [own[key][name] for key in keys] for name in own[keys[0]].keys() - {"id"}
        }
        if "blocks" in columns:
            columns["blocks_reached"] = blocks_reached(columns.pop("blocks"))
        columns["answers"] = np.ones(len(keys))
        paired.append({name: by_item(values) for name, values in columns.items()})
    return keys, paired


def applies_to(metric: str, score: str) -> bool:
    """Whether a task with this score has the metric: stories have no accuracy."""
    return {"accuracy": score not in JUDGED, "judge_score": score in JUDGED}.get(metric, True)
