"""The numbers that one trial of a search returns."""

from pathlib import Path

from dllm_bench.errors import ConfigError, unknown
from dllm_bench.metrics.definitions import MEASURE_OF_COLUMN
from dllm_bench.metrics.likeness import OTHER_MODEL
from dllm_bench.metrics.measure import Measure, Source
from dllm_bench.metrics.paired import Pairing
from dllm_bench.metrics.run_data import RunData
from dllm_bench.metrics.summary import COLUMNS, summary_row
from dllm_bench.store.folder import RunFolder

ROUNDING = 1e-9  # in points, so that a loss of exactly the tolerance is within it


class Objective:
    """Some columns of the summary, and the points of accuracy that a trial may lose."""

    def __init__(self, columns: list[str], accuracy_tolerance: float | None = None) -> None:
        for column in columns:
            if column not in COLUMNS:
                raise unknown("objective.metric", column, COLUMNS)
        self._columns = columns
        self._tolerance = accuracy_tolerance
        needed = columns if accuracy_tolerance is None else [*columns, "accuracy_change"]
        measures = [MEASURE_OF_COLUMN[column] for column in needed if column in MEASURE_OF_COLUMN]
        self._against_baseline = [measure for measure in measures if measure.needs_baseline]

    @property
    def needs_baseline(self) -> bool:
        return bool(self._against_baseline)

    @property
    def compares_times(self) -> bool:
        return any(measure.is_ratio_of_times for measure in self._against_baseline)

    def values(self, path: Path, baseline: Path | None, ids: list[str]) -> list[float]:
        """The run is compared with that very baseline, whatever else its folder holds."""
        run = RunFolder(path)
        data = RunData.read(run, ids)
        baseline_data = None
        if baseline:
            baseline_data = data if baseline == path else RunData.read(RunFolder(baseline), ids)
        pairing = Pairing(data, baseline_data, [OTHER_MODEL])
        for measure in self._against_baseline:
            check_comparable(pairing, measure, path.name)
        row = summary_row(run, pairing)

        def number(column: str) -> float:
            measure = MEASURE_OF_COLUMN.get(column)
            if measure and measure.needs_baseline and pairing.is_baseline:
                # The baseline's own ratios are exact, and its scores do not change.
                value = 0.0 if measure.source is Source.SCORES else row.get(measure.column)
            else:
                value = row.get(column)
            if not isinstance(value, int | float) or row["status"] != "complete":
                raise ConfigError(
                    f"The search needs {column} on all items, and {path.name} has no such number "
                    f"(its status is {row['status']}). `dllm-bench list` says what each measure is."
                )
            return float(value)

        values = [number(column) for column in self._columns]
        if self._tolerance is None:
            return values
        number("accuracy")  # a judged task has none, so its trials could never be within it
        shortfall = number("accuracy_change") + self._tolerance
        return [shortfall] * len(values) if shortfall < -ROUNDING else values


def check_comparable(pairing: Pairing, measure: Measure, name: str) -> None:
    reason = pairing.why_unlike(measure.aspect)
    if measure.is_ratio_of_times and pairing.timings and not pairing.timings.is_in_turn:
        reason = "They were not timed in turn."
    if reason:
        raise ConfigError(
            f"The search needs {measure.column}, and {name} cannot be compared with its baseline. "
            f"{reason}"
        )
