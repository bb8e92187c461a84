"""Hydra's config groups under conf/, composed into plain dictionaries."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any, cast

from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from dllm_bench.errors import ConfigError, unknown

CONF = Path(__file__).parent.parent / "conf"
CONFIG_DIR_VARIABLE = "DLLM_BENCH_CONFIG_DIR"
GROUPS = ("model", "decoder", "task", "protocol", "judge")


@contextmanager
def own_configs(folder: str | None) -> Iterator[None]:
    """Search `folder` too. It goes through the environment, so that child processes see it."""
    before = os.environ.get(CONFIG_DIR_VARIABLE, "")
    os.environ[CONFIG_DIR_VARIABLE] = folder or before
    try:
        yield
    finally:
        os.environ[CONFIG_DIR_VARIABLE] = before


def user_folder() -> Path | None:
    if not (folder := os.environ.get(CONFIG_DIR_VARIABLE)):
        return None
    if not (path := Path(folder).expanduser().resolve()).is_dir():
        raise ConfigError(f"The config folder {folder} does not exist.")
    return path


def names_in(group: str) -> list[str]:
    folders = filter(None, (CONF, user_folder()))
    return sorted({path.stem for each in folders for path in (each / group).glob("*.yaml")})


@contextmanager
def own_hydra(folder: Path = CONF) -> Iterator[None]:
    """Hydra is a global, and the calling program may be using it too."""
    callers = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with initialize_config_dir(str(folder), version_base="1.3"):
            yield
    finally:
        GlobalHydra.instance().hydra = callers


def _compose(config_name: str, folder: Path) -> dict[str, Any]:
    """A user's file may name ours in its defaults list."""
    search_ours = ["hydra.searchpath=[pkg://dllm_bench.conf]"] * (folder != CONF)
    try:
        with own_hydra(folder):
            return cast(dict[str, Any], OmegaConf.to_container(compose(config_name, search_ours)))
    except (HydraException, OmegaConfBaseException, YAMLError, ValueError, OSError) as error:
        cause = " ".join(str(error).split())[:300]
        raise ConfigError(f"Cannot read {folder / config_name}.yaml: {cause}") from None


@cache
def _composed(config_name: str) -> dict[str, Any]:
    return _compose(config_name, CONF)


def group_config(group: str, name: str) -> dict[str, Any]:
    if name not in names_in(group):
        raise unknown(group, name, names_in(group))
    folder = user_folder()
    if not folder or not (folder / group / f"{name}.yaml").exists():
        return deepcopy(_composed(f"{group}/{name}")[group])
    if (CONF / group / f"{name}.yaml").exists():
        raise ConfigError(f"{folder / group / name}.yaml has the name of one of ours; rename it.")
    # Its `_target_` is a module beside the file, or in the folder.
    sys.path.extend(each for each in (str(folder), str(folder / group)) if each not in sys.path)
    return _compose(f"{group}/{name}", folder).get(group) or {}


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
