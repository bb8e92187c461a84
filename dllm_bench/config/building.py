"""Builds the typed object that a group's config describes."""

import inspect
from typing import Any, TypeVar

from dllm_bench.blame import explain
from dllm_bench.config.display import DISPLAY_KEYS
from dllm_bench.engine.decoder import BaseDecoder
from dllm_bench.errors import ConfigError
from dllm_bench.graders.judge_settings import JudgeSettings
from dllm_bench.models.spec import ModelSpec
from dllm_bench.options import Options
from dllm_bench.tasks.base import Task
from dllm_bench.user_code import import_target

Built = TypeVar("Built", bound=Options)
BASES: dict[str, type[Options]] = {
    "model": ModelSpec,
    "decoder": BaseDecoder,
    "task": Task,
    "judge": JudgeSettings,
}
# Keys of a group's file that are about the config, and not options of the object.
META_KEYS = ("_target_", "presets", "protocol", "decoder", "peer")
KNOB_KEY = "knob"  # in a decoder's file: what `frontier` sweeps


def target_class(config: dict[str, Any], base: type[Built]) -> type[Built]:
    if "_target_" not in config:
        return base
    target = str(config["_target_"])
    try:
        found = import_target(target)
    except (Exception, SystemExit) as error:  # importing a user's file runs it
        raise ConfigError(f"Cannot import {target}: {explain(error, target)}") from error
    if not (inspect.isclass(found) and issubclass(found, base)) or inspect.isabstract(found):
        raise ConfigError(f"{target} is not a complete subclass of {base.__name__}.")
    return found


def build(group: str, config: dict[str, Any], base: type[Built], values: dict[str, Any]) -> Built:
    cls = target_class(config, base)
    options = {key: value for key, value in config.items() if key not in META_KEYS}
    if group == "decoder":
        for key in {KNOB_KEY, *DISPLAY_KEYS} - cls.model_fields.keys():
            options.pop(key, None)
    return cls.checked(options | values, f"{group}.")


def to_config(built: Options) -> dict[str, Any]:
    """The config that builds an equal object."""
    target = f"{type(built).__module__}.{type(built).__qualname__}"
    return {"_target_": target, **built.model_dump(mode="json")}
