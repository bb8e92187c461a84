"""A frontier's file says which stored runs are the points of which curve."""

import re
from pathlib import Path
from typing import Any

from pydantic import Field

from dllm_bench.options import Options
from dllm_bench.store.files import write_file

SUFFIX = ".frontier.json"


class Setting(Options):
    value: Any = None  # of the knob
    runs: list[str] = Field(min_length=1)  # one for each seed, as a path from the file's folder


class CurveLayout(Options):
    decoder: str
    knob: str | None
    settings: list[Setting]


class PanelLayout(Options):
    """The curves of one model and task."""

    model: str
    task: str
    items: int  # only this many count, although the runs may hold more
    baseline: str
    baseline_runs: list[str] = Field(min_length=1)
    curves: list[CurveLayout]

    @property
    def name(self) -> str:
        """For the names of files."""
        return re.sub(r"[^\w.-]", "_", f"{Path(self.model).name[-40:]}-{self.task}")


class FrontierLayout(Options):
    format_version: int = 1
    tolerance: float
    panels: list[PanelLayout]

    def save(self, file: Path) -> None:
        write_file(file, self.model_dump_json(indent=1) + "\n")
