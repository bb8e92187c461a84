"""Curves over the stages of an answer's completion, from a run's traced items."""

from dataclasses import replace
from typing import Any

from dllm_bench.metrics.contrasts import contrast
from dllm_bench.metrics.counts import ItemCounts
from dllm_bench.metrics.definitions import AMOUNT, MEASURES
from dllm_bench.metrics.intervals import Estimate, interval_columns
from dllm_bench.metrics.measure import Measure, per
from dllm_bench.metrics.run_data import RunData
from dllm_bench.metrics.traces import STAGES
from dllm_bench.store.jsonl import Line

FLIP_RATE = MEASURES["flip_rate"]
ENTROPY = replace(FLIP_RATE, formula=per("entropy", "seen"), scale=AMOUNT)
TOKENS_PER_PASS = replace(FLIP_RATE, formula=per("committed", "passes"), scale=AMOUNT)


def stage_line(trace: Line, stage: int) -> Line:
    counts = {name: by_stage[stage] for name, by_stage in trace["by_stage"].items()}
    return counts | {"id": trace["id"]}


def estimate_of(measure: Measure, counts: ItemCounts) -> Estimate | None:
    found = contrast(measure, counts)
    return found.estimate if found else None


def stage_curves(run: RunData) -> list[dict[str, Any]]:
    """A row for each tenth of the answer's completion, or no rows if nothing was traced."""
    if not run.traces:
        return []
    rows = []
    for stage in range(STAGES):
        counts = ItemCounts([stage_line(trace, stage) for trace in run.traces.values()])
        rows.append(
            {
                "completion": stage / STAGES,
                "passes": int(counts["passes"].sum()),
                **interval_columns("flip_rate", estimate_of(FLIP_RATE, counts)),
                **interval_columns("entropy", estimate_of(ENTROPY, counts)),
                **interval_columns("tokens_per_pass", estimate_of(TOKENS_PER_PASS, counts)),
            }
        )
    return rows
