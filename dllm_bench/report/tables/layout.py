"""Lays a grid's results out as tables: the paper's own, and each decoder against its baseline."""

from collections.abc import Callable
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import pandas as pd

from dllm_bench.metrics.behind import CellItems
from dllm_bench.metrics.definitions import measure_in_cell
from dllm_bench.metrics.intervals import Estimate, interval_columns
from dllm_bench.metrics.likeness import Aspect
from dllm_bench.metrics.remarks import size_text
from dllm_bench.metrics.scores import CORRECT
from dllm_bench.metrics.tables.grid import Cell
from dllm_bench.metrics.tables.results import CELL_MEASURES, OWN_ACCURACY, Result, Results
from dllm_bench.metrics.tables.verdicts import verdict_on
from dllm_bench.report.tables import notes
from dllm_bench.report.tables.markup import Column, Lines, Marked, Table, estimate_text

MCNEMAR = "mcnemar_p"
# The columns of the second table, apart from those that the main table has.
SECOND_TABLE = (
    *(OWN_ACCURACY, "accuracy_change", MCNEMAR, "tpf", "latency_ratio", "alpha", "alpha_fit"),
    *("r", "break_even_margin", "predicted_speedup", "flip_rate"),
    *("same_as_baseline", "flops_per_token", "peak_memory_gb"),
)


def heading_of(column: str) -> str:
    return "McNemar p" if column == MCNEMAR else CELL_MEASURES[column].heading


def is_best(results: Results, row: Result, metric: str) -> bool:
    highest = results.highest.get((row.cell.model, row.cell.task, metric))
    is_highest = row.can_be_best(metric) and row.values[metric].value == highest
    return CELL_MEASURES[metric].higher_is_better and is_highest


def items_of(results: Results, row: Result, metric: str) -> CellItems | None:
    def runs(cell: Cell) -> tuple[Path, ...]:
        is_score = CELL_MEASURES[metric].aspect is Aspect.SCORES
        paths = cell.accuracy_runs if is_score else cell.speed_runs
        return tuple(results.folder / path for path in paths)

    cell = row.cell
    compared = results.cells.get((cell.model, cell.task, cell.baseline))
    is_alike = Aspect.SCORES not in row.unlike  # the items are shown as won or lost
    baseline = runs(compared) if compared and is_alike else ()
    title = f"{cell.model} on {cell.task}: {cell.method}"
    score = CORRECT if metric == OWN_ACCURACY else cell.score
    return CellItems(title, runs(cell), baseline, score, row.keys[metric]) if runs(cell) else None


def marks(row: Result, metric: str) -> str:
    """The signs that point to the notes under the table."""
    signs = []
    measure = CELL_MEASURES[metric]
    is_score = measure.aspect is Aspect.SCORES
    if metric.startswith("flip") and row.facts.get("flip_scope") == "block":
        signs.append("*")
    if row.is_partial and (is_score or row.status != "ungraded"):
        signs.append("†")
    if measure.is_ratio_of_times and row.is_timed_apart:
        signs.append("‡")
    if not is_score and row.coverage.undecoded_share:
        signs.append("§")
    if row.is_provisional:
        signs.append("¶")
    return "".join(signs)


def number(results: Results, row: Result, metric: str) -> str:
    if metric == MCNEMAR:
        return mcnemar_text(results, row)
    estimate = row.values.get(metric)
    if estimate is None:
        return ""
    measure = CELL_MEASURES[metric]
    if metric != OWN_ACCURACY:
        measure = measure_in_cell(metric, row.cell.score, results.grid.denoising_only)
    if not measure.prints_interval:
        estimate = Estimate(estimate.value)
    text = estimate_text(estimate, measure.number_format) + marks(row, metric)
    return Marked.of(text, is_best(results, row, metric), items_of(results, row, metric))


def mcnemar_text(results: Results, row: Result) -> str:
    """It tests the change in accuracy, so it has that number's marks and items."""
    if row.mcnemar_p is None:
        return ""
    text = f"{row.mcnemar_p:.2g}{marks(row, 'accuracy_change')}"
    return Marked.of(text, items=items_of(results, row, "accuracy_change"))


def beside_published(results: Results, row: Result, metric: str, reasons: list[str]) -> Lines:
    """Our number above the published one and its verdict. `reasons` collects the footnotes."""
    lacks_value = metric not in row.values and (metric == "accuracy" or row.status == "failed")
    why = f"no {row.cell.score}" if row.status == "complete" else row.status
    lines = [why if lacks_value else number(results, row, metric)]
    is_by_definition = CELL_MEASURES[metric].needs_baseline and row.cell.method == row.cell.baseline
    if metric in row.cell.published and not is_by_definition:
        lines.append(f"paper {row.cell.published[metric]:g}")
    verdict = verdict_on(row, metric)
    if verdict:
        if verdict.reason and verdict.reason not in reasons:
            reasons.append(verdict.reason)
        mark = f" ({reasons.index(verdict.reason) + 1})" if verdict.reason else ""
        lines[-1] += f": {verdict.word}{mark}"
    return lines


def listed_table(results: Results) -> Table:
    """The main table with a row for each cell, as for a sweep or a narrow screen."""
    grid = results.grid
    reasons: list[str] = []
    table = long_table(results, grid.columns, partial(beside_published, results, reasons=reasons))
    under = notes.under_main_table(results, reasons)
    return Table(grid.title, *table, under, protocol=notes.protocol(results))


def main_table(results: Results) -> Table:
    """A paper's table has a group of columns for each model."""
    grid = results.grid
    reasons: list[str] = []
    if not grid.is_paper:
        return listed_table(results)
    rows = {row.cell.key: row for row in results.rows}
    models = dict.fromkeys(row.cell.model for row in results.rows)
    tasks = dict.fromkeys(row.cell.task for row in results.rows)
    methods = dict.fromkeys(row.cell.method for row in results.rows)
    columns = [Column("Task", is_text=True), Column("Method", is_text=True)]
    columns += [Column(heading_of(metric), model) for model in models for metric in grid.columns]

    def line(task: str, method: str) -> list[Lines]:
        cells: list[Lines] = [[task], [method]]
        for model in models:
            row = rows.get((model, task, method))
            for metric in grid.columns:
                cells.append(beside_published(results, row, metric, reasons) if row else [])
        return cells

    def has_row(task: str, method: str) -> bool:
        return any((model, task, method) in rows for model in models)

    sections = [
        [line(task, method) for method in methods if has_row(task, method)] for task in tasks
    ]
    under = notes.under_main_table(results, reasons)
    return Table(grid.title, columns, sections, under, protocol=notes.protocol(results))


def counts(row: Result) -> dict[str, str]:
    facts = row.facts

    def size(items: int, answers: int, runs: list[str]) -> str:
        return str(items) if len(runs) == 1 else size_text(items, answers, seeds=len(runs))

    if not facts:
        return {"Items": "", "Speed items": "", notes.TWO_RUNS_DIFFER: ""}
    is_twice = facts["answers_compared"] is not None
    differing = f"{facts['answers_changed']} of {facts['answers_compared']}"
    speed_size = size(facts["speed_n"], facts["speed_answers"], row.cell.speed_runs)
    return {
        "Items": size(facts["n"], facts["answers"], row.cell.accuracy_runs),
        "Speed items": speed_size if is_twice else "",
        notes.TWO_RUNS_DIFFER: differing if is_twice else "",
    }


def long_table(
    results: Results, metrics: list[Any], cell: Callable[[Result, Any], Lines]
) -> tuple[list[Column], list[list[list[Lines]]]]:
    """A row for each cell. A column that is empty throughout is left out."""
    labels = ("Model", "Task", "Method", "Baseline")
    panels = results.by_panel().values()
    names_baselines = any(len({row.cell.baseline for row in rows} - {None}) > 1 for rows in panels)

    def names(row: Result) -> dict[str, Lines]:
        cell = row.cell
        baseline = cell.baseline if names_baselines else None
        is_guest = cell.compares_models and cell.method == cell.baseline
        model = row.facts.get("model_name", cell.model) if is_guest else cell.model
        texts = (model, cell.task, cell.method, baseline or "")
        return {heading: [text] for heading, text in zip(labels, texts, strict=True)}

    rows = [
        names(row)
        | {heading_of(metric): cell(row, metric) for metric in metrics}
        | {heading: [text] for heading, text in counts(row).items()}
        for row in results.rows
    ]
    headings = [heading for heading in rows[0] if any(any(row[heading]) for row in rows)]
    panel_keys = [row.cell.key[:2] for row in results.rows]
    sections = [
        [[row[heading] for heading in headings] for _, row in alike]
        for _, alike in groupby(zip(panel_keys, rows, strict=True), itemgetter(0))
    ]
    return [Column(heading, is_text=heading in labels) for heading in headings], sections


def paired_table(results: Results) -> Table:
    metrics = [metric for metric in SECOND_TABLE if metric not in results.grid.columns]
    table = long_table(results, metrics, lambda row, metric: [number(results, row, metric)])
    title = f"{results.grid.title}: each decoder against its baseline"
    return Table(title, *table, notes.under_paired_table(results), protocol=notes.protocol(results))


def cell_record(results: Results, row: Result) -> dict[str, Any]:
    """Every number that the two tables give for one cell."""
    cell = row.cell
    record: dict[str, Any] = {"task": cell.task, "method": cell.method, "model": cell.model}
    record["status"] = row.status
    for metric in CELL_MEASURES:
        record |= interval_columns(metric, row.values.get(metric))
    record[MCNEMAR] = row.mcnemar_p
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
