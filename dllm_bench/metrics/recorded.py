"""Makes columns of the numbers that a decoder gave to `canvas.record`."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from statistics import fmean
from typing import Any

from dllm_bench.metrics.run_data import RunData

Row = dict[str, Any]
Recorded = dict[str, float]
PREFIX = "recorded."
OPTION_PREFIX = "decoder."  # `load_results` adds a column for each of a decoder's options


def recorded_means(run: RunData) -> Recorded:
    """Each name's mean over the answers that recorded it."""
    values = defaultdict(list)
    for sample in run.samples.values():
        for name, value in sample.get("recorded", {}).items():
            values[name].append(value)
    return {name: fmean(given) for name, given in values.items()}


def with_recorded(rows: Sequence[tuple[Row, Recorded]], reserved: Collection[str]) -> list[Row]:
    """A value's column has its name, unless another column could: then it is recorded.NAME."""
    taken = {*reserved, *(name for row, _ in rows for name in row)}

    def column(name: str) -> str:
        is_taken = name in taken or name.startswith((PREFIX, OPTION_PREFIX))
        return PREFIX + name if is_taken else name

    return [
        row | {column(name): value for name, value in recorded.items()} for row, recorded in rows
    ]
