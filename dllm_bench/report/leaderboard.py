"""Writes leaderboard.csv, and lays the same rows out as a table."""

from collections import Counter
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path
from typing import Any

import pandas as pd

from dllm_bench.metrics.definitions import MEASURES
from dllm_bench.metrics.intervals import interval_columns
from dllm_bench.metrics.leaderboard.benchmarks import Entry, Method
from dllm_bench.metrics.leaderboard.ranking import MEANS, Standing, leaderboard
from dllm_bench.metrics.remarks import remark_notes
from dllm_bench.metrics.tables.results import Results
from dllm_bench.report.files import csv_text
from dllm_bench.report.tables import layout, notes
from dllm_bench.report.tables.markup import Column, Lines, Table, estimate_text
from dllm_bench.report.toys import TOY, is_toy
from dllm_bench.store.files import write_file
from dllm_bench.words import comma_list

TEXT_HEADINGS = ("Model", "Decoder", "Baseline", "Tasks")
RULE = (
    "Rows are ranked by mean accuracy, within a group that has the same tasks and settings. A new "
    "rank starts only where paired intervals put every row above ahead of every row below. Tasks "
    "weigh equally, and ratios and FLOPs have the geometric mean. Brackets are 95% intervals."
)
MARKS = {
    "†": "† Incomplete: some task has only the first items of its seeded order.",
    "‡": notes.TIMED_APART,
    "§": notes.NOT_ALL_DECODED,
    "¶": notes.PROVISIONAL,
}


def decoder_labels(standings: list[Standing]) -> dict[Method, str]:
    """A version is named only where two rows would read the same."""
    methods = {standing.method for standing in standings}
    versions = Counter(method._replace(version="") for method in methods)
    labels = {}
    for method in methods:
        has_versions = versions[method._replace(version="")] > 1
        words = [method.decoder, method.options, f"#{method.version}" if has_versions else ""]
        labels[method] = " ".join(filter(None, words))
    return labels


def entries_behind(standing: Standing) -> list[Entry]:
    return list(dict.fromkeys(entry for found in standing.sources.values() for entry in found))


def baseline_text(standing: Standing) -> str:
    return comma_list(entry.baseline for entry in standing.sources.get("latency_ratio", []))


def record_of(standing: Standing, labels: dict[Method, str]) -> dict[str, Any]:
    entries = entries_behind(standing)
    record: dict[str, Any] = {"group": standing.group, "rank": standing.rank}
    record |= standing.method._asdict()
    for measure in MEANS:
        record |= interval_columns(measure, standing.means.get(measure))
    timed = standing.sources.get("latency_ratio", [])
    remarks = [f"{entry.row.data_set}: {text}" for entry in entries for text in entry.row.remarks]
    differences = [
        f"{each.name}: {each.difference}" for each in standing.benchmarks if each.difference
    ]
    return record | {
        "tasks": "; ".join(benchmark.name for benchmark in standing.benchmarks),
        "n": sum(entry.row.facts["n"] for entry in standing.sources.get("accuracy", [])),
        "ahead_of": "; ".join(f"{other.model} {labels[other]}" for other in standing.ahead_of),
        "baseline": baseline_text(standing),
        "side_by_side": not any(entry.row.is_timed_apart for entry in timed) if timed else None,
        "incomplete": any(entry.row.is_partial for entry in entries),
        "provisional": any(entry.row.is_provisional for entry in entries),
        "imported": any("imported" in entry.manifest for entry in entries),
        "device": comma_list(filter(None, (entry.row.facts["device"] for entry in entries))),
        "notes": " ".join(dict.fromkeys(standing.notes + differences + remarks)),
    }


def mean_cell(standing: Standing, measure: str) -> Lines:
    if measure not in standing.means:
        return []
    signs = "".join(layout.marks(entry.row, measure) for entry in standing.sources[measure])
    text = estimate_text(standing.means[measure], MEASURES[measure].number_format)
    return [text + "".join(dict.fromkeys(signs))]


def cells_of(standing: Standing, label: str, has_groups: bool) -> dict[str, Lines]:
    entries = entries_behind(standing)
    decoder = [label]
    if any("imported" in entry.manifest for entry in entries):
        decoder.append("imported answers")
    tasks = comma_list(benchmark.name for benchmark in standing.benchmarks)
    return {
        "Group": [str(standing.group or "")] if has_groups else [],
        "Rank": [str(standing.rank or "none")],
        "Model": [standing.method.model],
        "Decoder": decoder,
        **{MEASURES[measure].heading: mean_cell(standing, measure) for measure in MEANS},
        "Baseline": [baseline_text(standing)],
        "Tasks": [tasks] if has_groups else [],
    }


def notes_under(standings: list[Standing], labels: dict[Method, str], text: str) -> list[str]:
    """`text` is all that the table's cells hold."""
    under = [note for sign, note in MARKS.items() if sign in text]
    if len({standing.method.model for standing in standings}) > 1:
        under.append("Speed-up and FLOPs per token count each model's own tokens.")
    benchmarks = dict.fromkeys(each for standing in standings for each in standing.benchmarks)
    for benchmark in benchmarks:
        if benchmark.difference:
            under.append(f"{benchmark.name} against setting 1: {benchmark.difference}")
    return under + remark_notes(
        (f"{labels[standing.method]} with {standing.method.model}", note)
        for standing in standings
        for note in standing.notes
    )


def table_of(standings: list[Standing], labels: dict[Method, str]) -> Table:
    has_groups = len({standing.group for standing in standings}) > 1
    rows = [cells_of(standing, labels[standing.method], has_groups) for standing in standings]
    headings = [heading for heading in rows[0] if any(any(row[heading]) for row in rows)]
    sections = [
        [[row[heading] for heading in headings] for row in group]
        for _, group in groupby(rows, lambda row: row["Group"])
    ]
    behind = (entry.row for standing in standings for entry in entries_behind(standing))
    measured = notes.measured_rows(behind)
    protocol = [RULE]
    if not has_groups:
        protocol.append(f"Tasks: {comma_list(each.name for each in standings[0].benchmarks)}.")
    if measured:
        protocol.append(f"Weights: {notes.provenance(measured)}.")
    if any(is_toy(row.facts["source"]) for row in measured):
        protocol.append(TOY)
    text = "".join(line for row in rows for cell in row.values() for line in cell)
    columns = [Column(heading, is_text=heading in TEXT_HEADINGS) for heading in headings]
    under = notes_under(standings, labels, text)
    return Table("Leaderboard", columns, sections, under, protocol=" ".join(protocol))


def write_leaderboard(root: Path, tables: Iterable[Results]) -> Table | None:
    """None, and no file, unless the folder has accuracies on several tasks."""
    standings = leaderboard(tables)
    if not standings:
        return None
    labels = decoder_labels(standings)
    frame = pd.DataFrame([record_of(standing, labels) for standing in standings])
    write_file(
        root / "leaderboard.csv", csv_text(frame.astype({"group": "Int64", "rank": "Int64"}))
    )
    return table_of(standings, labels)
