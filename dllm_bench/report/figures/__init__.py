"""Draws a grid's figures. A figure's caption names its weights and hardware."""

import re
from dataclasses import replace
from pathlib import Path

from dllm_bench.metrics.tables.results import Results
from dllm_bench.report.figures import measures, style, traces
from dllm_bench.report.figures.saving import SavedFigure, save_figure
from dllm_bench.report.replay.examples import TracedExample
from dllm_bench.report.tables.notes import measured_rows, provenance
from dllm_bench.report.toys import is_toy

__all__ = ["SavedFigure", "write_figures"]


def save(drawing: style.Drawing, results: Results, stem: Path) -> SavedFigure:
    grid = results.grid
    rows = measured_rows(drawing.rows)
    conditions = [f"{grid.title}."] if grid.is_paper else []
    conditions.append(f"Weights: {provenance(rows)}.")
    if grid.is_tiny:
        conditions.append("This is no reproduction of the paper.")
    if any(row.is_partial for row in drawing.rows):
        conditions.append("Some cells are incomplete.")
    if any(row.coverage.undecoded_share for row in drawing.rows):
        conditions.append(style.SOME_FAILED)
    toys = [row.cell.model for row in rows if grid.is_tiny or is_toy(row.facts["source"])]
    cells = [row.cell for row in drawing.rows]
    runs = {results.folder / run for cell in cells for run in cell.accuracy_runs + cell.speed_runs}
    return replace(save_figure(drawing, conditions, toys, stem), runs=runs)


def write_figures(
    results: Results, examples: list[TracedExample], folder: Path
) -> list[SavedFigure]:
    """A figure for which no run has the data is left out."""
    saved = []
    with style.drawing_settings():
        for name in results.grid.figures:
            of_traces = getattr(traces, name, None)
            for drawing in of_traces(examples) if of_traces else getattr(measures, name)(results):
                parts = filter(None, (results.grid.name, name, drawing.suffix[-40:]))
                saved.append(
                    save(drawing, results, folder / re.sub(r"[^\w.-]", "_", "-".join(parts)))
                )
    return saved
