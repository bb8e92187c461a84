"""A figure with a panel for each model and task, and what its caption must say about them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, Self

from matplotlib.axes import Axes

from dllm_bench.metrics.tables.results import Result, Results
from dllm_bench.report.figures import style
from dllm_bench.words import comma_list

Rows = list[Result]


@dataclass(frozen=True)
class Panels:
    panels: list[tuple[Axes, Rows]]
    left_out: list[str]  # the methods and panels for which there was no room

    @classmethod
    def of(
        cls,
        results: Results,
        metrics: set[str],
        choose: Callable[[Rows], Rows] = list,
        across: int = 3,
        height: float = 2.0,
    ) -> Self:
        """With the rows that have these metrics, or with those of them that `choose` picks."""
        groups = [
            [row for row in rows if row.values.keys() >= metrics]
            for rows in results.by_panel().values()
        ]
        groups = [rows for rows in groups if rows]
        if not groups:
            return cls([], [])
        shown = [choose(rows) for rows in groups[: style.MAX_PANELS]]
        panels = list(zip(style.panels(len(shown), across, height), shown, strict=True))
        if len(panels) > 1:  # a single panel is named in the caption
            for axes, rows in panels:
                axes.set_title(style.wrapped(f"{rows[0].cell.model}: {rows[0].cell.task}"))
        left_out = []
        for rows, chosen in zip_longest(groups, shown):
            if chosen is None:
                left_out.append(f"{rows[0].cell.model} on {rows[0].cell.task}")
            else:
                left_out += [style.method_of(row) for row in rows if row not in chosen]
        return cls(panels, left_out)

    def __iter__(self) -> Iterator[tuple[Axes, Rows]]:
        return iter(self.panels)

    @property
    def rows(self) -> Rows:
        return [row for _, rows in self.panels for row in rows]

    def drawings(
        self, title: str, notes: Sequence[str], legend: dict[str, Any]
    ) -> Iterator[style.Drawing]:
        """One drawing, or none if no row had the metrics."""
        if not self.panels:
            return
        if len(self.panels) == 1:
            title += f", for {self.rows[0].cell.model} on {self.rows[0].cell.task}"
        if self.left_out:
            names = comma_list(self.left_out)
            notes = [*notes, f"Left out for lack of room, but in the tables: {names}."]
        figure = style.figure_of([axes for axes, _ in self.panels])
        yield style.Drawing(figure, title, self.rows, legend=legend, notes=notes)
