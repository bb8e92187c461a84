"""Figures of the cells' measurements."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.patches import Patch

from dllm_bench.metrics.intervals import Estimate
from dllm_bench.metrics.scores import JUDGED
from dllm_bench.metrics.tables.results import Result, Results
from dllm_bench.metrics.traces import MID_STAGE, STAGES
from dllm_bench.report.figures import style
from dllm_bench.report.figures.panels import Panels, Rows
from dllm_bench.report.figures.points import Points
from dllm_bench.report.figures.style import Drawing, error_bar, method_of, wrapped
from dllm_bench.report.replay.examples import varied_rows
from dllm_bench.report.tables.notes import measured_rows, stop_text

MAX_BAR_GROUPS = 12  # in one panel
SHADE = "#EEEEEE"
BREAK_EVEN: dict[str, Any] = {"color": "#555555", "linestyle": "--", "linewidth": 1}
STAGE_SPREAD = 4  # in percent of the answer: lines are set this far apart, so that none is hidden


def score_label(row: Result) -> str:
    return "Judge's score" if row.cell.score in JUDGED else "Accuracy (%)"


def interval_note(estimates: list[Estimate]) -> str:
    """It promises only the intervals that are drawn."""
    has_interval = [estimate.low is not None for estimate in estimates]
    if all(has_interval):
        return "Error bars are 95% intervals over items."
    if any(has_interval):
        return "Error bars are 95% intervals over items, where there are enough items for one."
    return "There are too few items for intervals."


def timing_notes(rows: Rows) -> list[str]:
    return [style.TIMED_APART] if any(row.is_timed_apart for row in rows) else []


def stop_notes(rows: Rows) -> list[str]:
    stops = {row.facts["stop_at_eos"] for row in measured_rows(rows)}
    if len(stops) > 1:
        return ["Decoding stops at the end token in some panels, and runs on in the others."]
    return [stop_text(stop) for stop in stops]


def accuracy_against(
    results: Results, metric: str, speed: str, notes: list[str]
) -> Iterator[Drawing]:
    panels = Panels.of(results, {"accuracy", metric})
    points = Points(results.rows)
    for axes, rows in panels:
        for row in rows:
            points.draw(axes, row, row.values[metric], row.values["accuracy"])
        right = 1.1 * max(row.values[metric].high or row.values[metric].value for row in rows)
        axes.margins(y=0.1)
        axes.set(xlabel=speed, ylabel=score_label(rows[0]), xlim=(0, right or 1))
    shown = [row.values[name] for row in panels.rows for name in (metric, "accuracy")]
    notes = [interval_note(shown), *points.notes, *notes, *stop_notes(panels.rows)]
    return panels.drawings(f"Accuracy against {speed.lower()}", notes, points.legend)


def accuracy_tpf(results: Results) -> Iterator[Drawing]:
    notes = []
    if results.grid.denoising_only:
        notes.append("The passes include the encoder's, for the prompt and for finished blocks.")
    return accuracy_against(results, "tpf", "Tokens per forward pass", notes)


def accuracy_tps(results: Results) -> Iterator[Drawing]:
    notes = timing_notes(results.rows)
    if not results.grid.denoising_only:
        return accuracy_against(results, "tps", "Tokens per second", notes)
    notes.append("The time is that of denoising alone, without the encoder's passes.")
    return accuracy_against(results, "tps", "Tokens per second of denoising", notes)


def stage_estimates(row: Result) -> dict[float, Estimate]:
    """The flip rate by the percent of the answer that is committed."""
    return {
        100 * (stage["completion"] + 0.5 / STAGES): Estimate(
            stage["flip_rate"], stage["flip_rate_low"], stage["flip_rate_high"]
        )
        for stage in row.curve
        if stage["flip_rate"] is not None
    }


def flip_rate(results: Results) -> Iterator[Drawing]:
    panels = Panels.of(results, {"flip_rate_overall"}, choose=varied_rows, height=2.2)
    styles = style.styles(panels.rows, method_of)
    legend = {}
    shown: list[Estimate] = []
    for axes, rows in panels:
        axes.axvspan(*(100 * share for share in MID_STAGE), color=SHADE)
        shifts = STAGE_SPREAD * ((np.arange(len(rows)) + 0.5) / len(rows) - 0.5)
        for row, shift in zip(rows, shifts, strict=True):
            look = styles[method_of(row)]
            stages = stage_estimates(row)
            scope = " (current block)" if row.facts["flip_scope"] == "block" else ""
            rates = [rate.value for rate in stages.values()]
            axes.plot(np.array(list(stages)) + shift, rates, markersize=3, **look)
            for middle, rate in stages.items():
                if rate.low is not None and rate.high is not None:
                    axes.vlines(
                        middle + shift, rate.low, rate.high, look["color"], lw=0.5, alpha=0.6
                    )
            legend[method_of(row) + scope] = style.legend_key(look)
            shown += stages.values()
        axes.set(xlabel="Answer committed (%)", ylabel="Flip rate (%)", xlim=(0, 100))
        axes.set_ylim(bottom=0)
    notes = [
        "The tables average the shaded stage.",
        "The lines are shifted sideways a little, so that none hides another.",
        interval_note(shown),
    ]
    return panels.drawings("Flip rate as the answer fills", notes, legend)


def ablations(results: Results) -> Iterator[Drawing]:
    panels = Panels.of(results, {"accuracy", "passes"}, across=2, height=2.6)
    styles = style.styles(panels.rows, lambda row: row.decoder)
    for axes, rows in panels:
        for place, row in enumerate(rows):
            accuracy = row.values["accuracy"]
            colour = styles[row.decoder]["color"]
            bar = error_bar(accuracy)
            axes.barh(place, accuracy.value, 0.7, xerr=bar, color=colour, ecolor="#888888")
        axes.set_yticks(range(len(rows)), [wrapped(method_of(row), 26) for row in rows], size=6.5)
        axes.set(xlabel=score_label(rows[0]), ylim=(len(rows) - 0.4, -0.6))
        passes = axes.twinx()
        passes.set_ylim(axes.get_ylim())
        passes.set_yticks(range(len(rows)), [f"{row.values['passes'].value:.1f}" for row in rows])
        passes.tick_params(length=0, labelsize=6.5)
        passes.set_ylabel("Passes per answer")
    notes = [interval_note([row.values["accuracy"] for row in panels.rows])]
    return panels.drawings("Accuracy and passes of each variant", notes, legend={})


def alpha_of(row: Result) -> Estimate:
    return row.values.get("alpha_fit") or row.values["alpha"]


def alpha_r(results: Results) -> Iterator[Drawing]:
    panels = Panels.of(results, {"alpha", "r"})
    points = Points(results.rows)
    for axes, rows in panels:
        for row in rows:
            points.draw(axes, row, row.values["r"], alpha_of(row))
        axes.margins(0.1)
        limits = {"xlim": axes.get_xlim(), "ylim": axes.get_ylim()}
        r = np.array(limits["xlim"])
        axes.plot(r, r - 1, **BREAK_EVEN)
        axes.fill_between(r, r - 1, min(limits["ylim"][0], r[0] - 1), color=SHADE)
        axes.set(xlabel="r: relative time of a pass", ylabel="α: gain in tokens per pass", **limits)
    notes = ["α is the tokens per pass over the baseline's, minus 1.", *points.notes]
    if any("alpha_fit" in row.values for row in panels.rows):
        notes.append("Where blocks overlap, α is fitted to our reconstruction of OBA's recurrence.")
    others = [row for row in panels.rows if row.cell.method != row.cell.baseline]
    if others:
        notes.append(interval_note([*map(alpha_of, others), *(row.values["r"] for row in others)]))
    legend = dict(points.legend)
    legend["Break-even: α = r − 1"] = style.legend_key(BREAK_EVEN)
    legend["Slower than the baseline"] = Patch(color=SHADE)
    title = "Passes saved against the cost of a pass"
    return panels.drawings(title, notes + timing_notes(panels.rows), legend)


def promoted_stability(results: Results) -> Iterator[Drawing]:
    """Shows a decoder's promoted blocks, or its fresh blocks if it promotes none."""
    panels = Panels.of(results, {"fresh_final"}, lambda rows: rows[:MAX_BAR_GROUPS], 2, height=2.7)
    bars = {
        "final_on_entry": ("Final when promoted", style.ORANGE),
        "final": ("Final after the first pass", style.BLUE),
        "survival": ("First acceptances that last", style.GREY),
    }
    for axes, rows in panels:
        kinds = ["promoted" if "promoted_final" in row.values else "fresh" for row in rows]
        for offset, (metric, (_, colour)) in enumerate(bars.items(), -1):
            found = [row.values.get(f"{k}_{metric}") for row, k in zip(rows, kinds, strict=True)]
            widths = [estimate.value if estimate else np.nan for estimate in found]
            axes.barh(np.arange(len(rows)) + 0.27 * offset, widths, 0.25, color=colour)
        names = [
            wrapped(method_of(row) if kind == "promoted" else f"{method_of(row)} (fresh)", 24)
            for row, kind in zip(rows, kinds, strict=True)
        ]
        axes.set_yticks(range(len(rows)), names, fontsize=6.5)
        axes.set(xlabel="Positions (%)", xlim=(0, 100), ylim=(len(rows) - 0.4, -0.6))
    legend = {label: Patch(color=colour) for label, colour in bars.values()}
    notes = ["The bars are of promoted blocks, or of fresh blocks where a decoder promotes none."]
    return panels.drawings("How settled a block is when it becomes the current one", notes, legend)
