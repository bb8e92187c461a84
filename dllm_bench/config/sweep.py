"""Expands a command line into the distinct runs that it asks for."""

import json
import logging
from collections.abc import Iterable
from itertools import product
from math import prod

from dllm_bench.config.building import to_config
from dllm_bench.config.compose import compose, quoted
from dllm_bench.config.groups import GROUPS, files_in
from dllm_bench.config.overrides import (
    check_sweep_size,
    key_of,
    parse_override,
    parse_value,
    takes_one_value,
    to_hydra,
)
from dllm_bench.config.point import SweepPoint, check_keys
from dllm_bench.config.spec import COMMAND_KEYS, RunSpec
from dllm_bench.errors import ConfigError
from dllm_bench.models.spec import ModelSpec

logger = logging.getLogger(__name__)


def is_swept(override: str) -> bool:
    return not override.startswith("~") and parse_value(override).is_sweep_override()


def check_command_keys(overrides: list[str]) -> None:
    for text in overrides:
        key = key_of(text)
        if key in COMMAND_KEYS and is_swept(text):
            raise ConfigError(f"{key} takes one value for the whole command, and cannot be swept.")


def sweep_points(
    overrides: list[str], config_name: str = "config", other_keys: Iterable[str] = ()
) -> list[SweepPoint]:
    """`overrides` are in Hydra's grammar. A decoder is skipped on a model that it cannot run on."""
    fixed = [text for text in overrides if not is_swept(text)]
    axes = dict(parse_override(text) for text in overrides if text not in fixed)
    check_command_keys(overrides)
    check_sweep_size(" and ".join(axes), prod(map(len, axes.values())))
    # Composing is slow, so only a swept experiment is composed again for each of its values.
    files = {key: axes.pop(key) for key in list(axes) if key not in GROUPS and files_in(key)}
    if "judge.base_url" in axes:  # so that a key that an experiment names is withheld from them
        fixed.append("++judge.base_url=swept")
    points = []
    for names in product(*files.values()):
        chosen = [f"+{key}={quoted(name)}" for key, name in zip(files, names, strict=True)]
        shared = compose(config_name, fixed + chosen).user_values
        for values in product(*axes.values()):
            points.append(SweepPoint(shared | dict(zip(axes, values, strict=True))))
    working = without_wrong_pairs(points)
    check_keys(working, other_keys)
    return working


def without_wrong_pairs(points: list[SweepPoint]) -> list[SweepPoint]:
    """Raises if no point is left."""
    working = [point for point in points if not point.pair_fault()]
    first_fault = points[0].pair_fault()
    if first_fault and not working:
        raise first_fault
    wrong = set(points) - set(working)
    skipped = sorted({"{model} with {decoder}".format_map(point.names) for point in wrong})
    if skipped:
        logger.warning(
            "Skipped, as the decoder needs another kind of model: %s.", ", ".join(skipped)
        )
    return working


def runs_at(point: SweepPoint) -> list[RunSpec]:
    """A run with a full batch is there to be compared, so its model's baseline comes before it."""
    spec = point.resolve()
    if not spec.settings.full_batch:
        return [spec]
    own = point.with_values({"baseline_model": None}).baseline()
    if own.pair_fault():  # `baseline` names the other model's decoder
        return [spec]
    return [own.with_values({"baseline_model": point.baseline_model}).resolve(), spec]


def with_other_baselines(specs: list[RunSpec]) -> list[RunSpec]:
    """Adds the runs on `baseline_model`. Where the sweep names such a run too, it is done once."""

    def key(spec: RunSpec) -> str:
        return json.dumps([spec.model.model_dump(), to_config(spec.decoder), spec.names["task"]])

    baselines = [spec.other_baseline for spec in specs if spec.other_baseline]
    added = set(map(key, baselines))
    return [spec for spec in specs if key(spec) not in added] + baselines


def distinct_runs(points: list[SweepPoint]) -> list[RunSpec]:
    """The runs of one model are kept together, so that it is loaded once."""
    by_model: dict[ModelSpec, dict[str, RunSpec]] = {}
    for spec in with_other_baselines([spec for point in points for spec in runs_at(point)]):
        by_model.setdefault(spec.model, {})[json.dumps([spec.names, spec.to_config()])] = spec
    return [spec for specs in by_model.values() for spec in specs.values()]


def resolve_runs(overrides: list[str], multirun: bool = False) -> list[RunSpec]:
    """The runs that `dllm-bench run` would do for these overrides."""
    swept = [key_of(text) for text in overrides if is_swept(text)]
    if swept and not multirun:
        raise takes_one_value(swept[0])
    return distinct_runs(sweep_points(to_hydra(overrides)))
