"""Draws cells as points with error bars, and keeps the legend of those that were drawn."""

from collections import defaultdict
from typing import Any

from matplotlib.axes import Axes

from dllm_bench.metrics.intervals import Estimate
from dllm_bench.metrics.tables.results import Result
from dllm_bench.report.figures import style
from dllm_bench.report.figures.palette import MARKERS
from dllm_bench.report.figures.style import error_bar, method_of, series_of

MAX_NAMED = 10  # with more settings than this, the legend names only their decoders


class Points:
    """The settings of one series share its colour. If they are few, each has a marker."""

    def __init__(self, rows: list[Result]) -> None:
        self.legend: dict[str, Any] = {}
        self._styles = style.styles(rows)
        self._methods: dict[str, list[str]] = defaultdict(list)  # by series
        for series, method in dict.fromkeys((series_of(row), method_of(row)) for row in rows):
            self._methods[series].append(method)
        self._names_settings = sum(map(len, self._methods.values())) <= MAX_NAMED

    @property
    def notes(self) -> list[str]:
        has_settings = any(len(methods) > 1 for methods in self._methods.values())
        if has_settings and not self._names_settings:
            return ["The points of one decoder are its settings, which the tables name."]
        return []

    def draw(self, axes: Axes, row: Result, across: Estimate, up: Estimate) -> None:
        name = series_of(row)
        look: dict[str, Any] = self._styles[name] | {"linestyle": ""}
        if self._names_settings:
            markers = list(dict.fromkeys([look["marker"], *MARKERS]))
            look["marker"] = markers[self._methods[name].index(method_of(row))]
            name = method_of(row)
        bars = error_bar(up), error_bar(across)
        axes.errorbar(across.value, up.value, *bars, elinewidth=0.7, **look)
        self.legend[name] = style.legend_key(look)
