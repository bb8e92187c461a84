"""Hydra's config groups under conf/, composed into plain dictionaries."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any, cast

from hydra import compose, initialize_config_module
from hydra.core.global_hydra import GlobalHydra
from omegaconf import OmegaConf

from dllm_bench.errors import unknown

CONF = Path(__file__).parent.parent / "conf"
GROUPS = ("model", "decoder", "task", "protocol", "judge")


def names_in(group: str) -> list[str]:
    return sorted(path.stem for path in (CONF / group).glob("*.yaml"))


@contextmanager
def own_hydra() -> Iterator[None]:
    """Hydra is a global, and the calling program may be using it too."""
    callers = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with initialize_config_module("dllm_bench.conf", version_base="1.3"):
            yield
    finally:
        GlobalHydra.instance().hydra = callers


@cache
def _composed(config_name: str) -> dict[str, Any]:
    with own_hydra():
        return cast(dict[str, Any], OmegaConf.to_container(compose(config_name)))


def group_config(group: str, name: str) -> dict[str, Any]:
    if name not in names_in(group):
        raise unknown(group, name, names_in(group))
    return deepcopy(_composed(f"{group}/{name}")[group])


def root_settings() -> dict[str, Any]:
    return {key: value for key, value in _composed("config").items() if key not in GROUPS}


@cache
def default_choices() -> dict[str, str]:
    with own_hydra():
        choices = compose("config", return_hydra_config=True).hydra.runtime.choices
    return {group: choices[group] for group in GROUPS}


def model_config(name: str) -> dict[str, Any]:
    """By name; or bare, for a folder or a hub id."""
    if name not in names_in("model") and ("/" in name or Path(name).is_dir()):
        return {"source": name}
    return group_config("model", name)
