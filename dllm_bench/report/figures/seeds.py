"""pass@k and the majority vote against k, with a panel for each model and task."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from dllm_bench.metrics.intervals import Estimate
from dllm_bench.metrics.seeds import SeedCurve
from dllm_bench.report.figures import palette, style
from dllm_bench.report.figures.saving import SavedFigure, save_figure
from dllm_bench.report.toys import is_toy
from dllm_bench.words import comma_list

Labelled = list[tuple[tuple[str, str, str], SeedCurve]]  # by model, task and decoder
PASS: dict[str, Any] = {"linestyle": "-"}
VOTE: dict[str, Any] = {"linestyle": "--", "markerfacecolor": "white"}
SPREAD = 0.3  # in k: the lines are set this far apart, so that no error bar hides another


def draw_line(axes: Axes, estimates: list[Estimate], shift: float, look: dict[str, Any]) -> None:
    values, lows, highs = zip(*estimates, strict=True)
    k = np.arange(1, len(values) + 1) + shift
    axes.plot(k, values, markersize=3, **look)
    axes.vlines(k, lows, highs, look["color"], lw=0.5, alpha=0.5)


def drawing_of(curves: Labelled) -> style.Drawing:
    panels = defaultdict(list)
    for (model, task, label), curve in curves:
        decoder = curve.facts["decoder"]
        colour = curve.runs[0].manifest.get("display", {}).get("colour")
        series = palette.Series(palette.label_of(label, decoder), decoder, colour)
        panels[f"{model} on {task}"].append((series, curve))
    names = list(panels)[: style.MAX_PANELS]
    styles = palette.styles(series for name in names for series, _ in panels[name])
    all_axes = style.panels(len(names))
    for axes, name in zip(all_axes, names, strict=True):
        for place, (series, curve) in enumerate(panels[name]):
            shift = SPREAD * ((place + 0.25) / len(panels[name]) - 0.5)
            draw_line(axes, curve.passes, shift, styles[series.name] | PASS)
            if curve.votes:
                shift += SPREAD / 2 / len(panels[name])
                draw_line(axes, curve.votes, shift, styles[series.name] | VOTE)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set(xlabel="Samples, k", ylabel="Accuracy (%)", title=style.wrapped(name))
    legend = {name: style.legend_key(look | {"linestyle": ""}) for name, look in styles.items()}
    legend["pass@k"] = style.legend_key(PASS | {"color": "#555555"})
    if any(curve.votes for _, curve in curves):
        legend["Majority vote"] = style.legend_key(VOTE | {"color": "#555555"})
    notes = ["Error bars are 95% intervals over items. The lines are shifted sideways a little."]
    if len(panels) > len(names):
        left_out = comma_list(list(panels)[len(names) :])
        notes.append(f"Left out for lack of room, but in pass_at_k.csv: {left_out}.")
    title = "Accuracy against the number of samples"
    return style.Drawing(style.figure_of(all_axes), title, [], legend=legend, notes=notes)


def write_seeds_figure(curves: Labelled, conditions: list[str], stem: Path) -> SavedFigure:
    toys = [model for (model, _, _), curve in curves if is_toy(curve.facts["source"])]
    with style.drawing_settings():
        return save_figure(drawing_of(curves), conditions, toys, stem)
