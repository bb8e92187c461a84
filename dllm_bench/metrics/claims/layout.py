"""A paper's claims as they are stored beside its grids. docs/reproducing.md explains the keys."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from dllm_bench.metrics.definitions import MEASURES, MeasureName
from dllm_bench.options import Options
from dllm_bench.store.files import write_file

FORMAT_VERSION = 1
SUFFIX = ".claims.json"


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


class PaperClaims(Options):
    format_version: int = FORMAT_VERSION
    paper: str
    is_tiny: bool = False
    claims: list[Claim]

    def save(self, folder: Path) -> None:
        name = f"{self.paper}-tiny" if self.is_tiny else self.paper
        write_file(folder / f"{name}{SUFFIX}", self.model_dump_json(indent=1) + "\n")
