"""Logs stored runs to W&B from a separate process, so that a failure of W&B loses no result."""

import json
import logging
import os
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from dllm_bench.config.spec import WandbSettings

if TYPE_CHECKING:
    from dllm_bench.report.figures.saving import SavedFigure
    from dllm_bench.report.writing import Report

logger = logging.getLogger(__name__)
STARTUP_SECONDS = 180
SECONDS_PER_RUN = 60
# W&B may retry the id of a deleted run for this long before it reports the deletion.
CONNECT_SECONDS = 30
QUIET = {"WANDB_ERROR_REPORTING": "false", "WANDB_SILENT": "true"}


@dataclass(frozen=True)
class Tracked:
    run: Path
    group: str


class Figure(NamedTuple):
    """A saved figure, in a form that JSON can carry."""

    png: str
    caption: str
    runs: list[str]  # the folders of the runs that it shows

    @classmethod
    def of(cls, saved: "SavedFigure") -> "Figure":
        return cls(str(saved.png), saved.caption, list(map(str, saved.runs)))


def track(root: Path, runs: Iterable[Tracked], settings: WandbSettings) -> None:
    """Logs a W&B run for each run. `root` holds the runs and their baselines."""
    groups = {str(tracked.run): tracked.group for tracked in runs}
    upload({"root": str(root), "runs": groups, "tables": {}}, len(groups), settings)


def track_tables(root: Path, report: "Report", names: list[str], settings: WandbSettings) -> None:
    """Logs a W&B run for each cell of these tables, whose grids lie in `root`."""
    tables = {name: list(map(Figure.of, report.sections[name].figures)) for name in names}
    cells = sum(len(report.results[name].rows) for name in names)
    upload({"root": str(root), "runs": {}, "tables": tables}, cells, settings)


def upload(request: dict[str, Any], count: int, settings: WandbSettings) -> None:
    """Waits for the `count` uploads, so call it after all decoding. It never raises."""
    environment = {"WANDB_INIT_TIMEOUT": str(CONNECT_SECONDS), **os.environ, **QUIET}
    if settings.mode != "auto":
        environment["WANDB_MODE"] = settings.mode
    if environment.get("WANDB_MODE") == "disabled" or not count:
        return
    try:
        done = subprocess.run(
            [sys.executable, "-m", "dllm_bench.report.tracking.process"],
            input=json.dumps(request | {"settings": settings.model_dump()}),
            capture_output=True,
            text=True,
            errors="replace",
            env=environment,
            timeout=STARTUP_SECONDS + SECONDS_PER_RUN * count,
        )
    except subprocess.TimeoutExpired:
        cause = "it took too long"
    except OSError as error:
        cause = str(error)
    else:
        if done.stdout.strip():
            logger.info("%s", done.stdout.strip())
        if not done.returncode:
            return
        last_line = done.stderr.strip().rpartition("\n")[2]
        cause = last_line[:300] or f"status {done.returncode}"
    logger.warning("W&B failed (%s). The results are stored; run again to log them.", cause)
