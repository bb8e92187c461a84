"""Writes summary.csv and curves.csv, from stored runs alone."""

import logging
from pathlib import Path
from typing import Any

import pandas as pd

from dllm_bench.errors import StorageError
from dllm_bench.metrics.run_data import RunData
from dllm_bench.metrics.stages import stage_curves
from dllm_bench.metrics.summary import COLUMNS, folder_of, summary_rows
from dllm_bench.report.files import csv_text
from dllm_bench.store.files import write_file
from dllm_bench.store.folder import RunFolder, find_runs

logger = logging.getLogger(__name__)
CURVE_COLUMNS = ["run", "completion", "passes", "flip_rate", "entropy", "tokens_per_pass"]


def to_frame(rows: list[dict[str, Any]]) -> pd.DataFrame:
    further = sorted({name for row in rows for name in row} - set(COLUMNS))
    frame = pd.DataFrame(rows, columns=COLUMNS + further)
    return frame.astype(dict.fromkeys(("paired_n", "paired_timed_n", "flip_pairs"), "Int64"))


def readable_runs(root: Path) -> tuple[list[RunFolder], int]:
    """The readable runs below `root`, and the number of unreadable ones."""
    found = find_runs(root)
    readable = []
    for run in found:
        try:
            run.manifest  # noqa: B018
        except StorageError as error:
            logger.warning("Left out of the report: %s", error)
        else:
            readable.append(run)
    return readable, len(found) - len(readable)


def summary_frame(root: Path, runs: list[RunFolder]) -> pd.DataFrame:
    """Its index holds each row's place in `runs`."""
    frame = to_frame(summary_rows(runs, runs))
    frame["folder"] = [folder_of(run, root) for run in runs]
    return frame.sort_values(
        ["model", "task", "decoder", "options", "batch_size", "seed", "created"]
    )


def write_summary(root: Path, runs: list[RunFolder]) -> pd.DataFrame:
    frame = summary_frame(root, runs).reset_index(drop=True)
    stages = [
        {"run": run.path.name} | row for run in runs for row in stage_curves(RunData.read(run))
    ]
    write_file(root / "summary.csv", csv_text(frame))
    write_file(root / "curves.csv", csv_text(pd.DataFrame(stages, columns=CURVE_COLUMNS)))
    return frame
