"""Tables and text for the terminal."""

import shutil
import textwrap
from typing import Any

import pandas as pd
from tabulate import tabulate

from dllm_bench.report.markup import Table, visible
from dllm_bench.report.notes import (
    NOT_ALL_DECODED,
    TIMED_APART,
    clock_note,
    host_notes,
    stall_notes,
)
from dllm_bench.report.remarks import remark_notes
from dllm_bench.report.summary import COLUMNS

# Column -> heading and number format. A column that is empty in every row is left out.
SHOWN = {
    "model": ("model", ""),
    "task": ("task", ""),
    "decoder": ("decoder", ""),
    "options": ("options", ""),
    "version": ("version", ""),
    "n": ("n", ""),
    "accuracy": ("accuracy", ".1f"),
    "coherence": ("coherence", ".2f"),
    "creativity": ("creativity", ".2f"),
    "tpf": ("TPF", ".2f"),
    "tps": ("TPS", ".1f"),
    "speedup": ("speed-up", ".2f"),
    "throughput": ("throughput", ".1f"),
    "alpha_fit": ("fitted α", ".2f"),
    "r": ("r", ".2f"),
    "candidates": ("candidates", ".0f"),
    "shadows": ("shadows", ".0f"),
    "remasked": ("remasked", ".0f"),
    "edits": ("edits", ".0f"),
    "flip_rate": ("flip %", ".1f"),
    "empty_rate": ("empty %", ".1f"),
    "cut_off_rate": ("cut off %", ".1f"),
    "unparsed_rate": ("unparsed %", ".1f"),
    "error_rate": ("error %", ".1f"),
}
# Each of these is printed under the table if all rows agree on it, and otherwise as a column.
CONDITIONS = (
    *("protocol", "stop_at_eos", "gen_length", "seed", "dtype", "batch_size", "device"),
    "status",
)
# Those of these that differ between the rows name a row in a note.
NAMING = ("model", "task", "options", "version", "gen_length", "seed", "batch_size", "device")
SPEEDS = ("tpf", "tps", "speedup", "throughput", "alpha_fit", "r")

LEAST_WIDTH, MOST_WIDTH = 40, 160


def terminal_width() -> int:
    return min(MOST_WIDTH, max(LEAST_WIDTH, shutil.get_terminal_size((100, 24)).columns))


def paragraph(text: str) -> str:
    return textwrap.fill(visible(text), terminal_width(), break_on_hyphens=False)


def cell(row: dict[Any, Any], column: str, number_format: str) -> str:
    if pd.isna(row[column]):
        return ""
    text = format(row[column], number_format)
    if column == "flip_rate" and row["flip_scope"] == "block":
        text += "*"
    if column in ("speedup", "r") and not row["side_by_side"]:
        text += "‡"
    if column in SPEEDS and row["undecoded"]:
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
    shown = SHOWN | {name: (name, ".1f") for name in frame.columns if name not in COLUMNS}
    shown |= {name: (name, "") for name in CONDITIONS if frame[name].nunique() > 1}
    shown |= {name: (name, "") for name in tie_breakers(frame)}
    rows = frame.to_dict("records")
    columns = {
        heading: cells
        for name, (heading, number_format) in shown.items()
        if any(cells := [cell(row, name, number_format) for row in rows])
    }
    numeric = {heading for heading, number_format in shown.values() if number_format} | {"n"}
    alignment = ["right" if heading in numeric else "left" for heading in columns]
    lines = [tabulate(columns, headers="keys", disable_numparse=True, colalign=alignment)]
    common = [name for name in CONDITIONS if name not in shown and rows[0][name] != ""]
    lines.append("; ".join(f"{name}: {rows[0][name]}" for name in common))
    if (frame["flip_scope"] == "block").any():
        lines.append("* This flip rate covers the current block only.")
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
        [[visible(" ".join(cell)) for cell in row] for rows in table.sections for row in rows],
        headers=[column.heading for column in table.columns],
        disable_numparse=True,
        colalign=["left" if column.is_text else "right" for column in table.columns],
    )
    parts = [[visible(table.title), body], map(paragraph, ranking), map(paragraph, table.all_notes)]
    return "\n\n".join(filter(None, map("\n".join, parts)))
