"""A paper's claims as they are stored beside its grids. docs/reproducing.md explains the keys."""

from enum import StrEnum, auto
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from dllm_bench.metrics.definitions import MEASURES, MeasureName
from dllm_bench.metrics.likeness import Aspect
from dllm_bench.metrics.measure import Source
from dllm_bench.options import Options
from dllm_bench.store.files import write_file

FORMAT_VERSION = 1
SUFFIX = ".claims.json"

CellKey = tuple[str, str, str, str]  # the grid's name, and the cell's model, task and method


class ItemKind(StrEnum):
    """The items that a comparison reads."""

    SCORED = auto()  # of a cell's accuracy runs
    TIMED = auto()  # of its speed runs, which also give the counts of passes and blocks
    TRACED = auto()  # of its speed runs


# A traced item is decoded again, with a prediction at every open position.
DECODES_AN_ITEM = {ItemKind.SCORED: 1, ItemKind.TIMED: 1, ItemKind.TRACED: 2}


class ClaimTest(Options):
    """One inequality, which must be true for each of its models, and on each task or their mean."""

    table: str  # the name of its grid
    metric: MeasureName
    method: str
    against: str | None = None  # with None, the bounds are on the method's own value
    above: float | None = None
    below: float | None = None
    over: Literal["each", "mean"] = "each"
    models: list[str]
    tasks: list[str]
    limit: int | None = Field(None, ge=0)  # on the timed or traced items, if the user set one

    @property
    def kind(self) -> ItemKind:
        measure = MEASURES[self.metric]
        if measure.aspect is Aspect.SCORES:
            return ItemKind.SCORED
        return ItemKind.TRACED if measure.source is Source.TRACES else ItemKind.TIMED

    def methods(self, baseline: str | None) -> list[str]:
        """The methods whose runs it reads, given the table's baseline. Its own comes first."""
        methods = [self.method, self.against]
        if MEASURES[self.metric].needs_baseline:
            methods.append(baseline)
        return list(dict.fromkeys(method for method in methods if method))

    @model_validator(mode="after")
    def _can_be_true(self) -> Self:
        if self.above is None and self.below is None:
            raise ValueError("it needs a bound, as `above` or `below`")
        if self.above is not None and self.below is not None and self.above >= self.below:
            raise ValueError("`above` must be less than `below`")
        bounds = [bound for bound in (self.above, self.below) if bound is not None]
        if self.against and MEASURES[self.metric].scale.is_ratio and min(bounds) <= 0:
            raise ValueError(f"{self.metric} is compared as a ratio, so equal values give 1, not 0")
        if self.method == self.against:
            raise ValueError(f"it compares {self.method} with itself")
        return self


class Claim(Options):
    claim: str = Field(min_length=1)
    published: str = ""
    tests: list[ClaimTest] = Field(min_length=1)


class CellCost(Options):
    """What more work on a cell should take on one device. An outlook's hours come from these."""

    cell: CellKey
    items: int  # that its task has, within the user's `limit`
    seconds: dict[ItemKind, float]  # for one more item, with all its seeds
    training_seconds: float = 0.0  # that the recipe of its model's routers still needs


class PaperClaims(Options):
    format_version: int = FORMAT_VERSION
    paper: str
    is_tiny: bool = False
    claims: list[Claim]
    costs: list[CellCost] = Field(default_factory=list)

    def save(self, folder: Path) -> None:
        name = f"{self.paper}-tiny" if self.is_tiny else self.paper
        write_file(folder / f"{name}{SUFFIX}", self.model_dump_json(indent=1) + "\n")
