"""Lays a grid's results out as tables: the paper's own, and each decoder against its baseline."""

from collections.abc import Callable
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import pandas as pd

from dllm_bench.metrics.estimates import CORRECT, JUDGED, interval_columns
from dllm_bench.metrics.intervals import Estimate
from dllm_bench.metrics.likeness import Aspect
from dllm_bench.report import notes
from dllm_bench.report.grid import Cell, Metric
from dllm_bench.report.markup import CellItems, Column, Lines, Marked, Table, estimate_text
from dllm_bench.report.remarks import size_text
from dllm_bench.report.results import FROM_ALL_ITEMS, TIME_RATIOS, Result, Results, aspect_of
from dllm_bench.report.verdicts import verdict_on

# Heading and number format.
METRICS = {
    "accuracy": ("Accuracy", "z.1f"),
    "own_accuracy": ("Our grader", "z.1f"),
    "accuracy_change": ("Accuracy change", "+z.1f"),
    "mcnemar_p": ("McNemar p", ".2g"),
    "tps": ("TPS", "z.1f"),
    "throughput": ("Throughput", "z.1f"),
    "speedup": ("Speed-up", "z.2f"),
    "latency_ratio": ("Latency ratio", "z.2f"),
    "tpf": ("TPF", "z.2f"),
    "passes": ("Passes", "z.1f"),
    "alpha": ("α", "z.2f"),
    "alpha_fit": ("Fitted α", "z.2f"),
    "r": ("r", "z.2f"),
    "break_even_margin": ("α − (r − 1)", "z.2f"),
    "break_even_margin_fit": ("Fitted α − (r − 1)", "z.2f"),
    "predicted_speedup": ("Predicted speed-up", "z.2f"),
    "flip_rate": ("Flip %", "z.1f"),
    "flip_rate_canvas": ("Flip % of canvas", "z.1f"),
    "delay": ("Delay", "z.1f"),
    "edits": ("Edits per answer", "z.1f"),
}
PAIRED = (
    *("own_accuracy", "accuracy_change", "mcnemar_p", "tpf", "latency_ratio", "alpha", "alpha_fit"),
    *("r", "break_even_margin", "predicted_speedup", "flip_rate"),
)
WITH_INTERVALS = (
    *("accuracy", "own_accuracy", "accuracy_change", "speedup", "r"),
    *("alpha", "alpha_fit", "flip_rate", "flip_rate_canvas"),
)
# Their intervals are in the CSV file and the figures only, to keep the tables narrow.
WITH_UNPRINTED_INTERVALS = ("tps", "tpf", "throughput")
HIGHER_IS_BETTER = ("accuracy", "own_accuracy", "tps", "speedup", "latency_ratio", "tpf")
FURTHER = (
    *("promoted_final_on_entry", "promoted_final", "fresh_final"),
    *("promoted_survival", "fresh_survival", "passes_per_block", "live_1"),
)


def is_best(results: Results, row: Result, metric: str) -> bool:
    highest = results.highest.get((row.cell.model, row.cell.task, metric))
    is_highest = row.can_be_best(metric) and row.values[metric].value == highest
    return metric in HIGHER_IS_BETTER and is_highest


def items_of(results: Results, row: Result, metric: str) -> CellItems | None:
    def runs(cell: Cell) -> tuple[Path, ...]:
        paths = cell.accuracy_runs if metric in FROM_ALL_ITEMS else cell.speed_runs
        return tuple(results.folder / path for path in paths)

    cell = row.cell
    compared = results.cells.get((cell.model, cell.task, cell.baseline))
    is_alike = Aspect.SCORES not in row.unlike  # the items are shown as won or lost
    baseline = runs(compared) if compared and is_alike else ()
    title = f"{cell.model} on {cell.task}: {cell.method}"
    score = CORRECT if metric == "own_accuracy" else cell.score
    return CellItems(title, runs(cell), baseline, score, row.keys[metric]) if runs(cell) else None


def marks(row: Result, metric: str) -> str:
    """The signs that point to the notes under the table."""
    signs = []
    is_score = aspect_of(metric) is Aspect.SCORES
    if metric.startswith("flip") and row.facts.get("flip_scope") == "block":
        signs.append("*")
    if row.is_partial and (is_score or row.status != "ungraded"):
        signs.append("†")
    if metric in TIME_RATIOS and row.is_timed_apart:
        signs.append("‡")
    if not is_score and row.coverage.undecoded_share:
        signs.append("§")
    return "".join(signs)


def number(results: Results, row: Result, metric: str) -> str:
    if (estimate := row.values.get(metric)) is None:
        return ""
    style = METRICS[metric][1]
    if row.cell.score in JUDGED and metric.startswith("accuracy"):
        style = style.replace("1", "2")
    if metric not in WITH_INTERVALS:
        estimate = Estimate(estimate.value)
    text = estimate_text(estimate, style) + marks(row, metric)
    return Marked.of(text, is_best(results, row, metric), items_of(results, row, metric))


def beside_published(results: Results, row: Result, metric: Metric, reasons: list[str]) -> Lines:
    """Our number above the published one and its verdict. `reasons` collects the footnotes."""
    lacks_value = metric not in row.values and (metric == "accuracy" or row.status == "failed")
    why = f"no {row.cell.score}" if row.status == "complete" else row.status
    lines = [why if lacks_value else number(results, row, metric)]
    is_by_definition = metric in ("speedup", "r") and row.cell.method == row.cell.baseline
    if metric in row.cell.published and not is_by_definition:
        lines.append(f"paper {row.cell.published[metric]:g}")
    if verdict := verdict_on(row, metric):
        if verdict.reason and verdict.reason not in reasons:
            reasons.append(verdict.reason)
        mark = f" ({reasons.index(verdict.reason) + 1})" if verdict.reason else ""
        lines[-1] += f": {verdict.word}{mark}"
    return lines


def listed_table(results: Results) -> Table:
    """The main table with a row for each cell, as for a sweep or a narrow screen."""
    grid, reasons = results.grid, list[str]()
    table = long_table(results, grid.columns, partial(beside_published, results, reasons=reasons))
    under = notes.under_main_table(results, reasons)
    return Table(grid.title, *table, under, protocol=notes.protocol(results))


def main_table(results: Results) -> Table:
    """A paper's table has a group of columns for each model."""
    grid, reasons = results.grid, list[str]()
    if not grid.is_paper:
        return listed_table(results)
    rows = {row.cell.key: row for row in results.rows}
    models, tasks, methods = (dict.fromkeys(labels) for labels in zip(*rows, strict=True))
    columns = [Column("Task", is_text=True), Column("Method", is_text=True)]
    columns += [Column(METRICS[metric][0], model) for model in models for metric in grid.columns]

    def cell(key: tuple[str, str, str], metric: Metric) -> Lines:
        return beside_published(results, rows[key], metric, reasons) if key in rows else []

    sections = [
        [
            [[task], [method], *(cell((m, task, method), c) for m in models for c in grid.columns)]
            for method in methods
            if any((model, task, method) in rows for model in models)
        ]
        for task in tasks
    ]
    under = notes.under_main_table(results, reasons)
    return Table(grid.title, columns, sections, under, protocol=notes.protocol(results))


def counts(row: Result) -> dict[str, str]:
    facts = row.facts

    def size(items: int, answers: int) -> str:
        return str(items) if facts["seeds"] == 1 else size_text(items, answers, facts["seeds"])

    if not facts:
        return {"Items": "", "Speed items": "", notes.TWO_RUNS_DIFFER: ""}
    is_twice = facts["answers_compared"] is not None
    differing = f"{facts['answers_changed']} of {facts['answers_compared']}"
    return {
        "Items": size(facts["n"], facts["answers"]),
        "Speed items": size(facts["speed_n"], facts["speed_answers"]) if is_twice else "",
        notes.TWO_RUNS_DIFFER: differing if is_twice else "",
    }


def long_table(
    results: Results, metrics: list[Any], cell: Callable[[Result, Any], Lines]
) -> tuple[list[Column], list[list[list[Lines]]]]:
    """A row for each cell. A column that is empty throughout is left out."""
    labels = ("Model", "Task", "Method", "Baseline")
    panels = results.by_panel().values()
    names_baselines = any(len({row.cell.baseline for row in rows} - {None}) > 1 for rows in panels)

    def names(cell: Cell) -> dict[str, Lines]:
        baseline = cell.baseline if names_baselines else None
        texts = (*cell.key, baseline or "")
        return {heading: [text] for heading, text in zip(labels, texts, strict=True)}

    rows = [
        names(row.cell)
        | {METRICS[metric][0]: cell(row, metric) for metric in metrics}
        | {heading: [text] for heading, text in counts(row).items()}
        for row in results.rows
    ]
    headings = [heading for heading in rows[0] if any(any(row[heading]) for row in rows)]
    sections = [
        [[row[heading] for heading in headings] for row in alike]
        for _, alike in groupby(rows, lambda row: (row["Model"], row["Task"]))
    ]
    return [Column(heading, is_text=heading in labels) for heading in headings], sections


def paired_table(results: Results) -> Table:
    metrics = [metric for metric in PAIRED if metric not in results.grid.columns]
    table = long_table(results, metrics, lambda row, metric: [number(results, row, metric)])
    title = f"{results.grid.title}: each decoder against its baseline"
    return Table(title, *table, notes.under_paired_table(results), protocol=notes.protocol(results))


def cell_record(results: Results, row: Result) -> dict[str, Any]:
    """Every number that the two tables give for one cell."""
    cell = row.cell
    record: dict[str, Any] = {"task": cell.task, "method": cell.method, "model": cell.model}
    record["status"] = row.status
    for metric in (*METRICS, *FURTHER):
        estimate = row.values.get(metric)
        if metric in (*WITH_INTERVALS, *WITH_UNPRINTED_INTERVALS):
            record |= interval_columns(metric, estimate)
        else:
            record[metric] = estimate.value if estimate else None
    for metric in results.grid.columns if results.grid.is_paper else []:
        record[f"published_{metric}"] = cell.published.get(metric)
        if metric in ("accuracy", "speedup"):
            word, reason = verdict_on(row, metric) or (None, None)
            record |= {f"{metric}_verdict": word, f"{metric}_reason": reason}
    record |= row.facts
    record |= {"baseline": cell.baseline, "score": cell.score, "tiny": results.grid.is_tiny}
    return record | {"failure": cell.failure, "notes": " ".join(row.remarks) or None}


def to_frame(results: Results) -> pd.DataFrame:
    return pd.DataFrame([cell_record(results, row) for row in results.rows]).convert_dtypes()
