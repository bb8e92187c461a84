"""Tables and text for the terminal."""

import shutil
import textwrap
from typing import Any

import pandas as pd
from tabulate import tabulate

from dllm_bench.metrics.definitions import MEASURE_OF_COLUMN, MEASURES, QUALITY
from dllm_bench.metrics.intervals import Estimate, interval_names
from dllm_bench.metrics.remarks import remark_notes
from dllm_bench.metrics.scores import JUDGED
from dllm_bench.metrics.summary import COLUMNS
from dllm_bench.metrics.tables.grid import ACROSS_MODELS
from dllm_bench.metrics.totals import EXTRA_WORK
from dllm_bench.report.tables.markup import Table, estimate_text, visible
from dllm_bench.report.tables.notes import (
    NOT_ALL_DECODED,
    TIMED_APART,
    TWO_MODELS,
    clock_note,
    host_notes,
    stall_notes,
)

# The table's columns. One that is empty in every row is left out.
SHOWN = (
    *("model", "task", "decoder", "options", "version", "n", "accuracy", "coherence", "creativity"),
    *ACROSS_MODELS,
    *("tpf", "tps", "speedup", "throughput", "alpha_fit", "r", *EXTRA_WORK, "flip_rate"),
    *("flops_per_token", "peak_memory_gb", "same_as_baseline"),
    *("empty_rate", "cut_off_rate", "unparsed_rate", "error_rate"),
)
# The heading and number format of each column that holds numbers.
NUMBERS = {
    **{measure.column: (measure.words, measure.number_format) for measure in MEASURES.values()},
    **{score: (score, ".2f") for score in JUDGED},
    **{total: (total, ".0f") for total in ("n", *EXTRA_WORK)},
    "error_rate": ("error %", ".1f"),
}
# Each of these is printed under the table if all rows agree on it, and otherwise as a column.
CONDITIONS = (
    *("protocol", "stop_at_eos", "gen_length", "seed", "dtype", "batch_size", "device"),
    "status",
)
# Those of these that differ between the rows name a row in a note.
NAMING = ("model", "task", "options", "version", "gen_length", "seed", "batch_size", "device")

MIN_WIDTH = 40
MAX_WIDTH = 160


def terminal_width() -> int:
    return min(MAX_WIDTH, max(MIN_WIDTH, shutil.get_terminal_size((100, 24)).columns))


def paragraph(text: str) -> str:
    return textwrap.fill(visible(text), terminal_width(), break_on_hyphens=False)


def cell(row: dict[Any, Any], column: str, number_format: str) -> str:
    if pd.isna(row[column]):
        return ""
    text = format(row[column], number_format)
    if column in ACROSS_MODELS:
        bounds = [row[name] for name in interval_names(column) if pd.notna(row[name])]
        text = estimate_text(Estimate(row[column], *bounds), number_format)
    if column == "flip_rate" and row["flip_scope"] == "block":
        text += "*"
    measure = MEASURE_OF_COLUMN.get(column)
    if measure and measure.is_ratio_of_times and not row["side_by_side"]:
        text += "‡"
    if measure and measure not in QUALITY and row["undecoded"]:
        text += "§"
    return text


def row_notes(frame: pd.DataFrame) -> list[str]:
    varied = [column for column in NAMING if frame[column].nunique() > 1]

    def name(row: dict[Any, Any]) -> str:
        words = (row[c] if isinstance(row[c], str) else f"{c}={row[c]}" for c in varied)
        return " ".join(filter(None, [row["decoder"], *words]))

    rows = frame.to_dict("records")
    return remark_notes((name(row), row["notes"]) for row in rows if row["notes"])


def tie_breakers(frame: pd.DataFrame) -> list[str]:
    """The further columns that it takes to tell all the rows apart."""
    described = ["decoder", *dict.fromkeys((*NAMING, *CONDITIONS))]
    added: list[str] = []
    for name in ("folder", "run"):
        if frame[name].nunique() > 1 and frame.duplicated(described + added).any():
            added.append(name)
    return added


def render(frame: pd.DataFrame) -> str:
    shown = {name: NUMBERS.get(name, (name, "")) for name in SHOWN}
    compares_models = frame.get("baseline_model", pd.Series()).notna().any()
    if not compares_models:
        shown = {name: column for name, column in shown.items() if name not in ACROSS_MODELS}
    for name in frame.columns.difference(COLUMNS, sort=False):  # graders' and decoders' own numbers
        is_small = frame[name].astype(float).abs().max() < 10
        shown[name] = (visible(name), ".3g" if is_small else ".1f")
    shown |= {name: (name, "") for name in CONDITIONS if frame[name].nunique() > 1}
    shown |= {name: (name, "") for name in tie_breakers(frame)}
    rows = frame.to_dict("records")
    columns = {}
    for name, (heading, number_format) in shown.items():
        cells = [cell(row, name, number_format) for row in rows]
        if any(cells):
            columns[heading] = cells
    numeric = {heading for heading, number_format in shown.values() if number_format}
    alignment = ["right" if heading in numeric else "left" for heading in columns]
    lines = [tabulate(columns, headers="keys", disable_numparse=True, colalign=alignment)]
    common = [name for name in CONDITIONS if name not in shown and rows[0][name] not in ("", None)]
    lines.append("; ".join(f"{name}: {rows[0][name]}" for name in common))
    if (frame["flip_scope"] == "block").any():
        lines.append("* This flip rate covers the current block only.")
    if compares_models:
        lines.append(TWO_MODELS)
    if frame["side_by_side"].eq(False).any():
        lines.append(TIMED_APART)
    if frame["undecoded"].any():
        lines.append(NOT_ALL_DECODED)
    lines += map(visible, row_notes(frame))
    lines += stall_notes(frame["retimed_items"].sum(), frame["stalled_items"].sum())
    if frame["pass_clock"].eq("device").any():
        lines += clock_note("TPS", ["wall"]) + clock_note("r", frame["r_clock"].dropna())
    lines += host_notes(frame["outside_device"][frame["timed"]].dropna())
    return "\n".join(lines)


def render_frontier(table: Table, ranking: list[str]) -> str:
    body = tabulate(
        [[visible("\n".join(cell)) for cell in row] for rows in table.sections for row in rows],
        headers=[column.heading for column in table.columns],
        disable_numparse=True,
        colalign=["left" if column.is_text else "right" for column in table.columns],
    )
    parts = [[visible(table.title), body], map(paragraph, ranking), map(paragraph, table.all_notes)]
    return "\n\n".join(filter(None, map("\n".join, parts)))
