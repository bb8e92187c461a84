"""Writes pass_at_k.csv and its figure, and lays its last rows out as a table."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from dllm_bench.metrics.intervals import Estimate, interval_columns
from dllm_bench.metrics.remarks import remark_notes
from dllm_bench.metrics.seeds import SeedCurve, seed_curves
from dllm_bench.metrics.tables.results import Results
from dllm_bench.report.figures import SavedFigure
from dllm_bench.report.figures.seeds import write_seeds_figure
from dllm_bench.report.files import csv_text
from dllm_bench.report.tables.markup import Column, Lines, Table, estimate_text
from dllm_bench.report.tables.notes import weights_text
from dllm_bench.store.files import write_file
from dllm_bench.words import option_text

TEXT_HEADINGS = ("Model", "Task", "Decoder")
NUMBER_HEADINGS = ("k", "pass@1", "pass@k", "Majority vote of k", "Items")
MEANING = (
    "pass@k is the percent of items that at least one of k seeds answers rightly. The majority "
    "vote takes the commonest extracted answer, and draws one of those that tie."
)


@dataclass(frozen=True)
class SeedsSection:
    table: Table  # it has only notes if no seeds share their items
    figures: list[SavedFigure]


def task_label(curve: SeedCurve, curves: list[SeedCurve]) -> str:
    """With the conditions in which the curves of this model and task differ."""
    ours = curve.conditions
    varied = {
        key: value
        for other in (each.conditions for each in curves)
        if (other["model"], other["task"]) == (ours["model"], ours["task"])
        for key, value in ours.items()
        if other.get(key) != value
    }
    return " ".join([curve.facts["task"], *(option_text(*option) for option in varied.items())])


def decoder_label(curve: SeedCurve) -> str:
    options = curve.facts["options"].replace("decoder.", "")
    return " ".join(filter(None, [curve.facts["label"], options, curve.facts["version"]]))


def records_of(curve: SeedCurve) -> Iterator[dict[str, Any]]:
    for index, passes in enumerate(curve.passes):
        yield {
            **{key: curve.facts[key] for key in ("model", "decoder", "task", "options")},
            "k": index + 1,
            **interval_columns("pass_at_k", passes),
            **interval_columns("majority_vote", curve.votes[index] if curve.votes else None),
            "n": curve.items,
            "seeds": len(curve.runs),
            **{key: curve.facts[key] for key in ("gen_length", "version")},
            "runs": " ".join(run.path.name for run in curve.runs),
            "notes": " ".join(curve.notes),
        }


def numbers_of(curve: SeedCurve) -> list[Lines]:
    def cell(estimates: list[Estimate]) -> Lines:
        return [estimate_text(estimate, ".1f") for estimate in estimates]

    estimates = curve.passes[:1], curve.passes[-1:], curve.votes[-1:]
    return [[str(len(curve.runs))], *map(cell, estimates), [str(curve.items)]]


def weights_of(curves: list[SeedCurve]) -> str:
    def origin(facts: dict[str, Any]) -> str:
        if facts["imported"]:
            return "imported answers"
        return f"{weights_text(facts['source'])} in {facts['dtype']}, on {facts['device']}"

    return f"From {'; '.join(dict.fromkeys(origin(curve.facts) for curve in curves))}."


def write_seeds(root: Path, tables: Iterable[Results]) -> SeedsSection | None:
    """None unless some setting has several seeds."""
    curves = seed_curves(tables)
    if not curves:
        return None
    labelled = [
        ((curve.facts["model"], task_label(curve, curves), decoder_label(curve)), curve)
        for curve in curves
    ]
    labelled.sort(key=lambda pair: pair[0])
    notes = remark_notes(
        (f"{decoder} with {model} on {task}", note)
        for (model, task, decoder), curve in labelled
        for note in curve.notes
    )
    columns = [Column(heading, is_text=True) for heading in TEXT_HEADINGS]
    columns += map(Column, NUMBER_HEADINGS)
    title = "pass@k and the majority vote"
    measured = [(labels, curve) for labels, curve in labelled if curve.passes]
    if not measured:
        return SeedsSection(Table(title, columns, [], notes), [])
    records = [record for _, curve in measured for record in records_of(curve)]
    write_file(root / "pass_at_k.csv", csv_text(pd.DataFrame(records)))
    rows = [[[label] for label in labels] + numbers_of(curve) for labels, curve in measured]
    weights = weights_of([curve for _, curve in measured])
    protocol = f"{MEANING} Brackets are 95% intervals. {weights}"
    figure = write_seeds_figure(measured, [MEANING, weights], root / "figures" / "pass_at_k")
    return SeedsSection(Table(title, columns, [rows], notes, protocol=protocol), [figure])
