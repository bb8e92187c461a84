"""From overrides to runs. The command line beats the protocol, that the task, that the model."""

import json
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from dllm_bench.config.building import META_KEYS, Built, build, target_class
from dllm_bench.config.groups import (
    GROUPS,
    default_choices,
    group_config,
    model_config,
    names_in,
    root_settings,
)
from dllm_bench.config.launch import LAUNCH_KEYS
from dllm_bench.config.overrides import sweep_points
from dllm_bench.config.pairs import decoder_class, wrong_pair
from dllm_bench.config.presets import preset_values
from dllm_bench.config.spec import RunSettings, RunSpec
from dllm_bench.decoders.base import BaseDecoder, Decoder
from dllm_bench.errors import ConfigError, unknown
from dllm_bench.graders.judge_settings import JudgeSettings
from dllm_bench.models.spec import ModelSpec
from dllm_bench.options import Options
from dllm_bench.tasks.base import Task

logger = logging.getLogger(__name__)
BASES: dict[str, type[Options]] = {
    "model": ModelSpec,
    "decoder": BaseDecoder,
    "task": Task,
    "judge": JudgeSettings,
}


def sources_in(overrides: dict[str, Any]) -> dict[str, Any]:
    """`sources.NAME=` is `model.source=` for that model alone."""
    sources = {}
    for key, value in overrides.items():
        if key.startswith("sources."):
            if (name := key.removeprefix("sources.")) not in names_in("model"):
                raise unknown("key", key, (f"sources.{each}" for each in names_in("model")))
            sources[name] = value
    return sources


class Point:
    """One point of a sweep: its choice in each group, and the values given for it."""

    def __init__(self, overrides: dict[str, Any]) -> None:
        self.given = {
            key: value
            for key, value in overrides.items()
            if key not in GROUPS and not key.startswith("sources.")
        }
        chosen = {group: str(overrides[group]) for group in GROUPS if group in overrides}
        model = model_config((default_choices() | chosen)["model"])
        own_choices = {group: model[group] for group in ("protocol", "decoder") if group in model}
        self.names = default_choices() | own_choices | chosen
        if source := sources_in(overrides).get(self.names["model"]):
            self.given = {"model.source": source} | self.given
        self.configs = {"model": model} | {
            group: group_config(group, self.names[group]) for group in GROUPS if group != "model"
        }
        layers = [self.configs[group] for group in ("model", "task", "protocol")]
        self.presets = preset_values(layers, self.names)
        self._kind = self.given.get("model.kind", model.get("kind"))
        self._decoder_class = decoder_class(self.names["decoder"])

    def pair_fault(self) -> ConfigError | None:
        if self._kind is None or self._kind in (needed := self._decoder_class.model_kinds):
            return None
        return wrong_pair(self.names["decoder"], needed, self.names["model"], self._kind)

    def keys(self) -> set[str]:
        """Every key that means something at this point."""
        keys = set(RunSettings.model_fields) | {
            f"{group}.{option}"
            for group, base in BASES.items()
            for option in target_class(self.configs[group], base).model_fields
        }
        unused = self._decoder_class.model_fields.keys() - self._decoder_class.options_for(
            self._kind
        )
        # task.judge is built from the judge group.
        return keys - {"task.judge", *(f"decoder.{option}" for option in unused)}

    def resolve(self) -> RunSpec:
        values = root_settings() | self.presets | self.given
        settings = RunSettings.checked({key: values[key] for key in RunSettings.model_fields})
        if settings.baseline not in names_in("decoder"):
            raise unknown("baseline", settings.baseline, names_in("decoder"))
        model, decoder = self.build("model", ModelSpec), self.build("decoder", BaseDecoder)
        if isinstance(decoder, Decoder):
            decoder.check_length(settings.gen_length)
        task = self.task(settings.data_root)
        changed = self._changed("model", model) | self._changed("decoder", decoder)
        names = {group: name for group, name in self.names.items() if group != "judge"}
        return RunSpec(names, model, decoder, task, settings, changed | self._changed("task", task))

    def task(self, data_root: str | None = None) -> Task:
        values: dict[str, Any] = {}
        if "judge" in target_class(self.configs["task"], Task).model_fields:
            values["judge"] = self.build("judge", JudgeSettings)
        if data_root:
            if not (root := Path(data_root).expanduser()).is_dir():
                raise ConfigError(f"data_root={data_root} is not a folder.")
            if (folder := root / self.names["task"]).is_dir():
                values["data"] = str(folder)
        return self.build("task", Task, **values)

    def build(self, group: str, base: type[Built], **defaults: Any) -> Built:
        values = defaults | self._options(group, self.presets) | self._options(group, self.given)
        return build(group, self.configs[group], base, values)

    def _options(self, group: str, values: dict[str, Any]) -> dict[str, Any]:
        """Those of `values` that the group's object has; the rest are for other points."""
        own = {key for key in self.keys() if key.startswith(f"{group}.")}
        return {key.partition(".")[2]: value for key, value in values.items() if key in own}

    def _changed(self, group: str, built: Options) -> dict[str, Any]:
        usual = {name: field.default for name, field in type(built).model_fields.items()}
        usual |= {key: value for key, value in self.configs[group].items() if key not in META_KEYS}
        usual |= self._options(group, self.presets)
        actual = built.model_dump(mode="json")
        given = self._options(group, self.given)
        return {f"{group}.{key}": actual[key] for key in given if actual[key] != usual[key]}


def check_keys(points: list[Point], taken_earlier: Iterable[str] = ()) -> None:
    """A key must apply somewhere in the sweep. `taken_earlier` are the command's other keys."""
    valid = {key for point in points for key in point.keys()} | {*GROUPS, "suite"}  # noqa: SIM118
    for key in {key for point in points for key in point.given} - valid:
        group = key.partition(".")[0]
        if group not in BASES:
            raise unknown("key", key, {*valid, *LAUNCH_KEYS, *taken_earlier} - {key})
        owners = " or ".join(sorted({point.names[group] for point in points}))
        raise unknown(
            f"{owners} key", key, (each for each in valid if each.startswith(f"{group}."))
        )


def working_pairs(points: list[Point]) -> list[Point]:
    """A sweep skips a decoder that cannot run on a model; with nothing left, that is an error."""
    faults = {point: fault for point in points if (fault := point.pair_fault())}
    if len(faults) == len(points):
        raise faults[points[0]]
    if skipped := sorted({"{model} with {decoder}".format_map(each.names) for each in faults}):
        logger.warning(
            "Skipped, as the decoder needs another kind of model: %s.", ", ".join(skipped)
        )
    return [point for point in points if point not in faults]


def resolve_runs(overrides: list[str], multirun: bool = False) -> list[RunSpec]:
    """The distinct runs that the overrides ask for, with those of one model side by side."""
    points = working_pairs([Point(each) for each in sweep_points(overrides, multirun)])
    check_keys(points)
    by_model: dict[ModelSpec, dict[str, RunSpec]] = {}
    for point in points:
        spec = point.resolve()
        by_model.setdefault(spec.model, {})[json.dumps([spec.names, spec.to_config()])] = spec
    return [spec for specs in by_model.values() for spec in specs.values()]
