"""What the figures share: their size and type, panels and the legend."""

import math
import textwrap
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from dllm_bench.metrics.intervals import Estimate
from dllm_bench.metrics.tables.results import Result
from dllm_bench.report.figures import palette

BLUE = "#0072B2"
ORANGE = "#E69F00"
GREY = "#BBBBBB"
# Of a two-column paper, so that a figure is included without scaling.
COLUMN_INCHES = 3.25
PAGE_INCHES = 6.75
DOTS_PER_INCH = 180
MAX_PANELS = 28
SOME_FAILED = "Some items ended in an error, and all but the accuracy is from the others alone."
TIMED_APART = "Some runs were not timed side by side, so they include any drift of the machine."
SETTINGS: dict[Any, Any] = {
    "text.parse_math": False,  # a $ in a label is text
    "font.size": 7.5,
    "axes.titlesize": 7.5,
    "text.hinting": "none",  # so that a text is as wide in the PNG as in the PDF
    "legend.fontsize": 7,
    "lines.markersize": 4,
    "lines.linewidth": 1.1,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.columnspacing": 1.2,
    "legend.handletextpad": 0.5,
    "legend.frameon": False,
    "pdf.fonttype": 42,
}


@dataclass(frozen=True)
class Drawing:
    figure: Figure
    title: str  # the first words of its caption
    rows: Sequence[Result]  # the cells that it shows
    suffix: str = ""  # added to the file name if there are several figures of one kind
    legend: dict[str, Any] = field(default_factory=dict)  # label -> handle
    notes: Sequence[str] = ()  # the sentences of its caption that say how to read it


@contextmanager
def drawing_settings() -> Iterator[None]:
    with rc_context(SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def panels(count: int, across: int = 3, height: float = 2.1) -> list[Axes]:
    """One panel is as wide as a column, and several are as wide as the page."""
    down = math.ceil(count / across)
    across = math.ceil(count / down)
    size = (COLUMN_INCHES if across == 1 else PAGE_INCHES, height * down)
    figure = Figure(figsize=size, dpi=DOTS_PER_INCH, layout="constrained")
    return [figure.add_subplot(down, across, index + 1) for index in range(count)]


def figure_of(axes: list[Axes]) -> Figure:
    figure = axes[0].get_figure(root=True)
    assert figure
    return figure


def series_of(row: Result) -> str:
    return palette.label_of(row.cell.series or row.cell.method, row.decoder)


def method_of(row: Result) -> str:
    return palette.label_of(row.cell.method, row.decoder)


def styles(rows: Iterable[Result], name_of: Callable[[Result], str] = series_of) -> palette.Styles:
    return palette.styles(
        palette.Series(name_of(row), row.decoder, row.display.get("colour"))
        for row in rows
        if row.decoder
    )


def legend_key(look: dict[str, Any]) -> Line2D:
    return Line2D([], [], **look)


def wrapped(text: str, width: int = 34) -> str:
    return textwrap.fill(text, width, max_lines=3, placeholder=" ...")


def error_bar(estimate: Estimate) -> list[list[float]] | None:
    if estimate.low is None or estimate.high is None:
        return None
    return [[max(0, estimate.value - estimate.low)], [max(0, estimate.high - estimate.value)]]
