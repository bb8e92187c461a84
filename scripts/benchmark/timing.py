"""Times cases in alternation, so that a drift in the machine's speed affects them equally."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from resource import struct_rusage
from statistics import median
from time import perf_counter
from typing import Any

import torch
from tabulate import tabulate

from dllm_bench.models.devices.hardware import synchronise

Samples = list[float]  # one for each round


class OwnTime(float):
    """The seconds that a case returns if only a part of it is to be timed."""


@dataclass(frozen=True)
class Timer:
    device: torch.device
    rounds: int

    def seconds(self, work: Callable[[], object]) -> float:
        synchronise([self.device])
        started = perf_counter()
        result = work()
        synchronise([self.device])
        return float(result) if isinstance(result, OwnTime) else perf_counter() - started

    def in_turn(self, cases: Mapping[str, Callable[[], object]]) -> dict[str, Samples]:
        """A first round warms up, and is dropped. The order rotates."""
        names = list(cases)
        times = {name: Samples() for name in cases}
        for turn in range(self.rounds + 1):
            for name in names[turn % len(names) :] + names[: turn % len(names)]:
                times[name].append(self.seconds(cases[name]))
        return {name: seconds[1:] for name, seconds in times.items()}


def peak_bytes(usage: struct_rusage) -> int:
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def ratios(top: Sequence[float], bottom: Sequence[float]) -> Samples:
    """The ratio of the two times in each round."""
    return [a / b for a, b in zip(top, bottom, strict=True)]


def summarised(samples: Sequence[float], scale: float = 1, digits: int = 2) -> str:
    middle, low, high = (scale * statistic(samples) for statistic in (median, min, max))
    return f"{middle:.{digits}f} [{low:.{digits}f}, {high:.{digits}f}]"


def section(title: str, rows: list[dict[str, Any]]) -> str:
    table = tabulate(rows, headers="keys", tablefmt="github", disable_numparse=True)
    return f"### {title}\n\n{table}\n"


def against_first(title: str, times: dict[str, Samples], count: int = 1) -> str:
    """A table of times and their ratios to the first case. Times are divided by `count`."""
    name, first = next(iter(times.items()))
    rows = [
        {
            "": case,
            "ms": summarised(seconds, 1000 / count, 1),
            f"× {name}": summarised(ratios(seconds, first)),
        }
        for case, seconds in times.items()
    ]
    return section(title, rows)
