"""A grid says which stored runs fill which cells of a table. docs/runs.md has the format."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from dllm_bench.metrics.definitions import MeasureName
from dllm_bench.metrics.scores import CORRECT
from dllm_bench.options import Options
from dllm_bench.store.files import read_versioned, write_file

FORMAT_VERSION = 1
SUFFIX = ".grid.json"
MEAN = "Mean"  # the task of the rows that average the others
# Two of the reasons in a cell's `unlike`, which the verdicts on claims recognise.
SUBSTITUTED, TINY_SCALE = "the model is substituted", "this is the tiny scale"
FigureName = Literal[
    "accuracy_tpf",
    "accuracy_tps",
    "entropy",
    "acceptance_delay",
    "flip_rate",
    "ablations",
    "alpha_r",
    "promoted_stability",
]


class Cell(Options):
    model: str
    task: str
    method: str
    series: str | None = None  # cells of one series share a colour in a figure; default: method
    baseline: str | None = None  # the method of the cell to compare with, in this model and task
    score: str = CORRECT
    # One run for each seed, as a path from the grid's folder.
    accuracy_runs: list[str] = Field(default_factory=list)
    speed_runs: list[str] = Field(default_factory=list)
    # Only the first so many items of each run count, although the runs may hold more.
    accuracy_limit: int | None = Field(None, ge=1)
    speed_limit: int | None = Field(None, ge=1)
    own_options: list[str] = Field(default_factory=list)  # the keys that define its method
    remarks: list[str] = Field(default_factory=list)  # printed under the table, after its name
    published: dict[MeasureName, float] = Field(default_factory=dict)
    items: int | None = None  # the number of items behind the published figures
    unlike: list[str] = Field(default_factory=list)  # why it is not comparable with the paper
    unlike_accuracy: str | None = None  # why only its accuracy is not comparable
    failure: str | None = None

    @property
    def key(self) -> tuple[str, str, str]:
        return self.model, self.task, self.method


class Grid(Options):
    format_version: int = FORMAT_VERSION
    name: str = Field(pattern=r"^[\w.-]+$")  # the stem of the table's files
    title: str
    is_paper: bool = True
    is_tiny: bool = False
    denoising_only: bool = False  # as in OBA: TPS over denoising time, TPF over all serving passes
    columns: list[MeasureName]
    figures: list[FigureName]
    notes: list[str] = Field(default_factory=list)
    cells: list[Cell]

    def save(self, folder: Path) -> None:
        write_file(folder / f"{self.name}{SUFFIX}", self.model_dump_json(indent=1) + "\n")


def read_grid(path: Path) -> Grid:
    return read_versioned(path, Grid)
