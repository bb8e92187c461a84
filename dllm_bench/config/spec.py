"""A run's whole config, resolved and typed. Nothing below this sees Hydra."""

from dataclasses import dataclass
from typing import Any

from pydantic import Field

from dllm_bench.config.building import to_config
from dllm_bench.decoders.base import BaseDecoder
from dllm_bench.engine.settings import EngineSettings
from dllm_bench.hashing import digest
from dllm_bench.models.spec import ModelSpec
from dllm_bench.tasks.base import Task


class RunSettings(EngineSettings):
    limit: int | None = Field(ge=1)
    data_seed: int | None = Field(None, ge=0)
    baseline: str
    trace_items: int | None = Field(ge=0)
    data_root: str | None
    output_dir: str = Field(min_length=1)

    @property
    def items_seed(self) -> int:
        return self.seed if self.data_seed is None else self.data_seed


@dataclass(frozen=True)
class RunSpec:
    names: dict[str, str]  # the choice in each config group
    model: ModelSpec
    decoder: BaseDecoder
    task: Task
    settings: RunSettings
    changed: dict[str, Any]  # the dotted keys that the command line moved off the protocol

    @property
    def label(self) -> str:
        return " ".join(self.names[group] for group in ("model", "decoder", "task"))

    def to_config(self) -> dict[str, Any]:
        return {
            "model": self.model.model_dump(mode="json"),
            "decoder": to_config(self.decoder),
            "task": to_config(self.task),
            **self.settings.model_dump(mode="json"),
        }


def side_by_side(specs: list[RunSpec]) -> list[list[int]]:
    """The places of the runs that are done together: timed ones that differ only in decoder.

    They take turns on each item, so that a drift in the machine's speed hits all alike.
    """
    groups: dict[str | int, list[int]] = {}
    for at, spec in enumerate(specs):
        shared = digest(spec.to_config() | {"decoder": None})
        groups.setdefault(shared if spec.settings.batch_size == 1 else at, []).append(at)
    return list(groups.values())
