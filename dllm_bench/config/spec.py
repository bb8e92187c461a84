"""A run's whole config, resolved and typed. Nothing below this sees Hydra."""

from dataclasses import dataclass
from typing import Any

from pydantic import Field

from dllm_bench.config.building import to_config
from dllm_bench.decoders.base import BaseDecoder
from dllm_bench.engine.settings import EngineSettings
from dllm_bench.models.spec import ModelSpec
from dllm_bench.tasks.base import Task


class RunSettings(EngineSettings):
    limit: int | None = Field(ge=1)
    baseline: str
    trace_items: int | None = Field(ge=0)
    data_root: str | None
    output_dir: str = Field(min_length=1)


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
