"""The numbers that one trial of a search returns."""

from pathlib import Path
from typing import Any

from dllm_bench.errors import ConfigError
from dllm_bench.metrics.comparison import Pair
from dllm_bench.metrics.likeness import Aspect
from dllm_bench.metrics.run_data import RunData
from dllm_bench.report.results import aspect_of
from dllm_bench.report.summary import summary_row
from dllm_bench.store.folder import RunFolder


def objective_row(
    path: Path, baseline: Path | None, ids: list[str], metrics: list[str]
) -> dict[str, Any]:
    """The run's summary against that very baseline, whatever else its folder holds."""
    run = RunFolder(path)
    data = RunData.read(run, ids)
    if baseline is None:
        return summary_row(run, data, None)
    pair = Pair(data, data if baseline == path else RunData.read(RunFolder(baseline), ids))
    for metric in metrics:
        aspect = aspect_of(metric.removesuffix("_low").removesuffix("_high"))
        reason = pair.why_unlike(aspect)
        if aspect is Aspect.TIMES and pair.timings and not pair.timings.is_in_turn:
            reason = "They were not timed in turn."
        if reason:
            raise ConfigError(
                f"The search needs {metric}, and {path.name} cannot be compared with its "
                f"baseline. {reason}"
            )
    return summary_row(run, data, pair)
