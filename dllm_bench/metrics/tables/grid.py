"""A grid says which stored runs fill which cells of a table. docs/runs.md has the format."""

from enum import StrEnum, auto
from pathlib import Path
from typing import Literal

from pydantic import Field

from dllm_bench.metrics.definitions import MEASURES, MeasureName
from dllm_bench.metrics.likeness import OTHER_MODEL, Aspect
from dllm_bench.metrics.scores import CORRECT
from dllm_bench.options import Options
from dllm_bench.store.files import read_versioned, write_file
from dllm_bench.store.migration import upgraded_grid

FORMAT_VERSION = 2
SUFFIX = ".grid.json"
MEAN = "Mean"  # the task of the rows that average the others
ACROSS_MODELS = ("seconds_per_answer", "latency_ratio")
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


def led_by_seconds(columns: list[str]) -> list[str]:
    """Two models' tokens differ, so seconds an answer come before every other measure of speed."""
    scores = [name for name in columns if MEASURES[name].aspect is Aspect.SCORES]
    return list(dict.fromkeys([*scores, *ACROSS_MODELS, *columns]))


class Departure(StrEnum):
    """Why a cell is not about the paper's model at all."""

    TINY_SCALE = auto()
    SUBSTITUTED_MODEL = auto()

    @property
    def sentence(self) -> str:
        sentences = {
            Departure.TINY_SCALE: "this is the tiny scale",
            Departure.SUBSTITUTED_MODEL: "the model is substituted",
        }
        return sentences[self]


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
    departures: list[Departure] = Field(default_factory=list)
    unlike: list[str] = Field(default_factory=list)  # why else it is not comparable with the paper
    unlike_accuracy: str | None = None  # why only its accuracy is not comparable
    failure: str | None = None

    @property
    def key(self) -> tuple[str, str, str]:
        return self.model, self.task, self.method

    @property
    def compares_models(self) -> bool:
        """Whether its baseline is on another model than its table's, or it is that baseline."""
        return OTHER_MODEL in self.own_options

    @property
    def differences_from_paper(self) -> list[str]:
        return [departure.sentence for departure in self.departures] + self.unlike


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

    @property
    def compares_models(self) -> bool:
        return any(cell.compares_models for cell in self.cells)

    def save(self, folder: Path) -> None:
        write_file(folder / f"{self.name}{SUFFIX}", self.model_dump_json(indent=1) + "\n")


def read_grid(path: Path) -> Grid:
    return read_versioned(path, Grid, upgrade=upgraded_grid)
