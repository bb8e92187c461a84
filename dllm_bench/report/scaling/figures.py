"""Throughput and latency against the batch size, and against the length."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullLocator, StrMethodFormatter

from dllm_bench.metrics.scaling import Point, Scaling, Series
from dllm_bench.report.figures import palette, style
from dllm_bench.report.figures.saving import SavedFigure, save_figure
from dllm_bench.report.scaling import wording
from dllm_bench.report.toys import is_toy

AXES = {"batch_size": "Batch size", "gen_length": "Length"}
MEASURES = {"throughput": "Throughput (tokens/s)", "latency": "Latency (s an answer)"}
MAX_COLUMNS = 3
BARS: dict[str, Any] = {"elinewidth": 0.7, "capsize": 2.5, "capthick": 0.7}
TOO_LARGE: dict[str, Any] = {"marker": "x", "linestyle": "", "markersize": 5}
MARK_SPACING = 0.06  # between two decoders' crosses, as a share of the panel's height


def evenly_chosen(values: list[int]) -> list[int]:
    places = np.linspace(0, len(values) - 1, min(len(values), MAX_COLUMNS))
    return [values[round(place)] for place in places]


def palette_entry(series: Series) -> palette.Series:
    manifest = series.runs[0].manifest
    decoder = manifest["names"]["decoder"]
    colour = manifest.get("display", {}).get("colour")
    return palette.Series(palette.label_of(series.label, decoder), decoder, colour)


def draw_series(
    axes: Axes, points: dict[int, Point], measure: str, look: dict[str, Any], place: int
) -> None:
    measured = {x: point.values[measure] for x, point in points.items() if measure in point.values}
    axes.plot(list(measured), [estimate.value for estimate in measured.values()], ms=2.5, **look)
    for x, estimate in measured.items():
        axes.errorbar(x, estimate.value, style.error_bar(estimate), color=look["color"], **BARS)
    too_large = [x for x, point in points.items() if point.is_too_large]
    heights = [MARK_SPACING * (place + 1)] * len(too_large)
    at_the_foot = axes.get_xaxis_transform()
    axes.plot(too_large, heights, color=look["color"], transform=at_the_foot, **TOO_LARGE)


def use_logarithms(axes: Axes, ticks: list[int]) -> None:
    axes.set(xscale="log", yscale="log", xlim=(ticks[0] / 1.25, ticks[-1] * 1.25))
    axes.set_xticks(ticks, map(str, ticks))
    low, high = axes.get_ylim()
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 200 * low else (1,)))
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_minor_locator(NullLocator())


def drawing_against(scaling: Scaling, axis: str) -> style.Drawing:
    """A row of panels for each measure, and a column for some values of the other axis."""
    [other] = AXES.keys() - {axis}
    columns = evenly_chosen(scaling.values_of(other))
    entries = [palette_entry(series) for series in scaling.series]
    looks = palette.styles(entries)
    panels = style.panels(len(MEASURES) * len(columns), across=len(columns), height=1.8)
    grid = np.array(panels, dtype=object).reshape(len(MEASURES), -1)
    for measure, row in zip(MEASURES, grid, strict=True):
        for axes, fixed in zip(row, columns, strict=True):
            axes.sharey(row[0])
            for place, (series, entry) in enumerate(zip(scaling.series, entries, strict=True)):
                sizes = [size for size in series.points if getattr(size, other) == fixed]
                points = {getattr(size, axis): series.points[size] for size in sizes}
                draw_series(axes, points, measure, looks[entry.name], place)
        for axes in row:
            use_logarithms(axes, scaling.values_of(axis))
        row[0].set_ylabel(MEASURES[measure])
    for top, bottom, fixed in zip(grid[0], grid[-1], columns, strict=True):
        top.set_title(f"{AXES[other]} {fixed}")
        bottom.set_xlabel(AXES[axis])

    legend = {name: style.legend_key(look) for name, look in looks.items()}
    if any(point.is_too_large for point in scaling.points):
        legend["Does not fit"] = style.legend_key(TOO_LARGE | {"color": "#555555"})
    notes = ["The batch is kept full.", wording.INTERVALS]
    if len(columns) < len(scaling.values_of(other)):
        notes.append(f"The table has the other values of the {AXES[other].lower()}.")
    title = f"Throughput and latency against {AXES[axis].lower()}, for {wording.title(scaling)}"
    return style.Drawing(style.figure_of(panels), title, [], legend=legend, notes=notes)


def write_scaling_figures(scaling: Scaling, stem: Path) -> list[SavedFigure]:
    """An axis that has only one value gets no figure."""
    if not any("throughput" in point.values for point in scaling.points):
        return []
    toys = [series.model for series in scaling.series if is_toy(wording.source_of(series))]
    conditions = [wording.provenance(scaling)]
    with style.drawing_settings():
        return [
            save_figure(drawing_against(scaling, axis), conditions, toys, Path(f"{stem}-{axis}"))
            for axis in AXES
            if len(scaling.values_of(axis)) > 1
        ]
