"""Each decoder's accuracy against its speed and its FLOPs, with bands."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, NullFormatter

from dllm_bench.metrics.frontier.results import CurveResult, PanelResult
from dllm_bench.report.figures import palette, style
from dllm_bench.report.figures.saving import SavedFigure, save_figure
from dllm_bench.report.frontier import wording
from dllm_bench.report.toys import is_toy
from dllm_bench.store.folder import RunFolder

SPEEDS = {"tpf": "Tokens per forward pass", "tps": "Tokens per second", "flops": "FLOPs per token"}
LOGARITHMIC_FROM = 5  # the ratio of the fastest setting to the slowest


def series_of(panel: PanelResult, curve: CurveResult) -> palette.Series:
    run = RunFolder(panel.folder / curve.points[0].setting.runs[0])
    display = run.manifest.get("display", {})
    name = display.get("label") or palette.label_of(curve.decoder, curve.decoder)
    return palette.Series(name, curve.decoder, display.get("colour"))


def named_curves(panel: PanelResult) -> dict[palette.Series, CurveResult]:
    """Decoders whose files give the same label are told apart by their names."""
    curves = {series_of(panel, curve): curve for curve in panel.curves if curve.points}
    uses = Counter(series.name for series in curves)
    named = {}
    for series, curve in curves.items():
        if uses[series.name] > 1:
            series = replace(series, name=f"{series.name} ({series.decoder})")
        named[series] = curve
    return named


def draw(axes: Axes, panel: PanelResult, speed: str) -> dict[str, Any]:
    """Returns the legend's entries."""
    assert panel.baseline
    curves = named_curves(panel)
    legend = {}
    styles = palette.styles(curves)
    drawn = []
    for series, curve in curves.items():
        look = styles[series.name]
        points = [point for point in curve.points if getattr(point, speed) is not None]
        if not points:
            continue
        speeds = [getattr(point, speed) for point in points]
        drawn += speeds
        accuracy, low, high = zip(*(point.accuracy for point in points), strict=True)
        [legend[series.name]] = axes.plot(speeds, accuracy, **look)
        if len(set(speeds)) > 1:
            axes.fill_between(speeds, low, high, color=look["color"], alpha=0.13, linewidth=0)
        else:
            axes.vlines(speeds, low, high, color=look["color"], linewidth=0.8)
    least = panel.baseline.accuracy.value - panel.tolerance
    legend["Accuracy to match"] = axes.axhline(least, color="#555555", linestyle=":", linewidth=0.8)
    if 0 < LOGARITHMIC_FROM * min(drawn) < max(drawn):
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
    if speed == "flops":
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))  # as in 20M and 5G
    axes.set(xlabel=SPEEDS[speed], ylabel="Accuracy (%)")
    return legend


def drawing_of(panel: PanelResult, speed: str) -> style.Drawing:
    [axes] = style.panels(1, height=2.3)
    legend = draw(axes, panel, speed)
    tolerance = wording.points_text(panel.tolerance)
    notes = [
        "Each point is one setting of a decoder.",
        f"Bands are 95% intervals of the accuracy, on {panel.size_text}.",
        f"The accuracy to match is {tolerance} below {panel.layout.baseline}'s.",
    ]
    if speed == "tps" and not panel.side_by_side:
        notes.append(style.TIMED_APART)
    if any(curve.has_failures for curve in panel.curves):
        notes.append(style.SOME_FAILED)
    words = SPEEDS[speed].replace("Tokens", "tokens")
    title = f"Accuracy against {words}, for {wording.title(panel)}"
    return style.Drawing(style.figure_of([axes]), title, [], legend=legend, notes=notes)


def write_frontier_figures(panel: PanelResult, stem: Path) -> list[SavedFigure]:
    is_measured = {"tpf": True, "tps": panel.timed_items > 0, "flops": panel.has_flops}
    speeds = [speed for speed in SPEEDS if is_measured[speed]]
    toys = [panel.layout.model] if is_toy(panel.facts["source"]) else []
    conditions = [wording.weights(panel)]
    with style.drawing_settings():
        return [
            save_figure(drawing_of(panel, speed), conditions, toys, Path(f"{stem}-{speed}"))
            for speed in speeds
        ]
