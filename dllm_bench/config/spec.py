"""A run's whole config, resolved and typed. Nothing below this sees Hydra."""

from dataclasses import dataclass, field
from typing import Any, Literal, Self

from pydantic import Field

from dllm_bench.config.building import to_config
from dllm_bench.config.values import Values, interpolate, section
from dllm_bench.engine.decoder import BaseDecoder
from dllm_bench.engine.settings import EngineSettings
from dllm_bench.hashing import digest
from dllm_bench.models.spec import ModelSpec
from dllm_bench.options import Options
from dllm_bench.tasks.base import Task


class RunSettings(EngineSettings):
    limit: int | None = Field(ge=1)
    data_seed: int | None = Field(None, ge=0)
    baseline: str
    baseline_model: str | None = Field(None, min_length=1)  # None: the run's own model
    full_batch: bool = False  # whether repeated prompts keep the batch full to the last item
    trace_items: int | None = Field(ge=0)
    data_root: str | None
    output_dir: str = Field(min_length=1)

    @property
    def items_seed(self) -> int:
        return self.seed if self.data_seed is None else self.data_seed


class RaySettings(Options):
    address: str | None = Field(None, min_length=1)  # None: start a Ray on this machine
    gpus_per_worker: int | None = Field(None, ge=1)  # None: as the model needs; 1 when joining
    patience: float = Field(600, gt=0)  # seconds before idle workers copy a silent one's items


class WandbSettings(Options):
    mode: Literal["auto", "online", "offline", "disabled"] = "auto"
    project: str | None = Field(None, pattern=r"^[^/\\#?%:]{1,128}$")
    entity: str | None = None
    group: str | None = None
    samples: bool = False  # whether prompts and answers are logged too


class Objective(Options):
    metric: str | list[str] = Field("accuracy", min_length=1)
    accuracy_tolerance: float | None = Field(None, ge=0)


SECTIONS: dict[str, type[Options]] = {
    "ray": RaySettings,
    "wandb": WandbSettings,
    "objective": Objective,
}
COMMAND_KEYS = {f"{name}.{key}" for name, cls in SECTIONS.items() for key in cls.model_fields}
COMMAND_KEYS |= {"workers", "hours"}


class CommandSettings(Options):
    """Where and how long a command runs, and what it searches for. None of it changes an answer."""

    workers: int | None = Field(None, ge=1, le=4096)  # None: one for each GPU
    hours: float | None = Field(None, gt=0)  # None: until all is done
    ray: RaySettings = RaySettings()
    wandb: WandbSettings = WandbSettings()
    objective: Objective = Objective()

    @classmethod
    def of(cls, values: Values) -> Self:
        parts = {
            name: part.checked(section(values, name), f"{name}.") for name, part in SECTIONS.items()
        }
        return cls.checked({key: values.get(key) for key in ("workers", "hours")} | parts)

    @classmethod
    def split_from(cls, values: Values) -> tuple[Self, Values]:
        """These settings, and the other values."""
        command_values = {
            k: v
            for k, v in values.items()
            if k.partition(".")[0] in ("workers", "hours", *SECTIONS)
        }
        others = {key: value for key, value in values.items() if key not in command_values}
        return cls.of(interpolate(command_values, values)), others


@dataclass(frozen=True)
class RunSpec:
    names: dict[str, str]  # the choice in each config group
    model: ModelSpec
    decoder: BaseDecoder
    task: Task
    settings: RunSettings
    changed: dict[str, Any]  # the dotted keys that the command line or an experiment has changed
    display: dict[str, str] = field(default_factory=dict)  # the decoder's `label` and `colour`
    # Its speed is not what is asked for, so it may resume at another batch size.
    is_accuracy_run: bool = False
    other_baseline: "RunSpec | None" = None  # the run that it is compared with, on `baseline_model`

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


MAY_DIFFER_IN_TURN = ("decoder", "baseline", "baseline_model", "limit", "trace_items", "output_dir")


def side_by_side(specs: list[RunSpec]) -> list[list[int]]:
    """The indices of the runs that are done together: timed ones that differ only in decoder.

    They take turns on each item, so that a drift in the machine's speed hits all alike.
    """
    groups: dict[str | int, list[int]] = {}
    for index, spec in enumerate(specs):
        shared = digest(spec.to_config() | dict.fromkeys(MAY_DIFFER_IN_TURN))
        groups.setdefault(shared if spec.settings.batch_size == 1 else index, []).append(index)
    return list(groups.values())
