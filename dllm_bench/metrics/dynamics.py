"""Flip rate, acceptance delay and their curves, summed over a run's traced items."""

from collections import Counter
from typing import Any

from dllm_bench.metrics.estimates import interval_columns, rate_estimate
from dllm_bench.metrics.intervals import Estimate
from dllm_bench.metrics.run_data import RunData
from dllm_bench.metrics.totals import ratio, total
from dllm_bench.metrics.traces import STAGES
from dllm_bench.store.jsonl import Line

DELAYS = (1, 3, 5, 10)


def by_stage(traces: list[Line], name: str) -> list[float]:
    return [sum(trace["by_stage"][name][stage] for trace in traces) for stage in range(STAGES)]


def dynamics(traces: list[Line]) -> dict[str, Any]:
    if not traces:
        return {}
    delays: Counter[int] = Counter()
    for trace in traces:
        delays.update(dict(enumerate(trace["delays"])))

    def percent_waiting(least: int) -> float | None:
        return ratio(100 * sum(n for delay, n in delays.items() if delay >= least), delays.total())

    flips, pairs = (sum(by_stage(traces, name)) for name in ("flips", "pairs"))
    return {
        "flip_rate": ratio(100 * total(traces, "flips"), total(traces, "pairs")),
        "flip_rate_overall": ratio(100 * flips, pairs),
        "flip_rate_canvas": ratio(
            100 * total(traces, "canvas_flips"), total(traces, "canvas_pairs")
        ),
        "flip_pairs": total(traces, "pairs"),
        "flip_scope": "block" if any(trace["block_only"] for trace in traces) else "all",
        "delay": ratio(sum(delay * count for delay, count in delays.items()), delays.total()),
        **{f"delay_{least}": percent_waiting(least) for least in DELAYS},
    }


def flip_estimate(
    run: RunData, counts: dict[str, Line], flips: str = "flips", pairs: str = "pairs"
) -> Estimate | None:
    """In percent. `counts` has a line for each of the run's traces."""
    share = rate_estimate(run, counts, flips, pairs)
    return share.times(100) if share else None


def curves_with_intervals(run: RunData) -> list[dict[str, Any]]:
    rows = curves(list(run.traces.values()))
    for stage, row in enumerate(rows):
        counts = {
            key: {name: trace["by_stage"][name][stage] for name in ("flips", "pairs")}
            for key, trace in run.traces.items()
        }
        row |= interval_columns("flip_rate", flip_estimate(run, counts))
    return rows


def curves(traces: list[Line]) -> list[dict[str, Any]]:
    """A row for each tenth of the answer's completion."""
    sums = {name: by_stage(traces, name) for name in traces[0]["by_stage"]} if traces else {}
    return [
        {
            "completion": stage / STAGES,
            "passes": int(sums["passes"][stage]),
            "flip_rate": ratio(100 * sums["flips"][stage], sums["pairs"][stage]),
            "entropy": ratio(sums["entropy"][stage], sums["seen"][stage]),
            "tokens_per_pass": ratio(sums["committed"][stage], sums["passes"][stage]),
        }
        for stage in range(STAGES if traces else 0)
    ]
