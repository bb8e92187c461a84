"""Has Hydra compose a config, and finds out which of its values the user has set."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from typing import Any, cast

from hydra import initialize_config_dir
from hydra.core.config_loader import ConfigLoader
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from dllm_bench.config.groups import (
    CONF,
    GROUPS,
    config_file,
    is_built_in,
    is_checkpoint,
    search_path,
    user_folder,
)
from dllm_bench.config.judge_key import withheld_key
from dllm_bench.config.values import DELETED, Values, flatten
from dllm_bench.errors import ConfigError

CHECKPOINT_KEY = "model.checkpoint"  # how `model=FOLDER` passes through Hydra


@dataclass(frozen=True)
class Composed:
    config: dict[str, Any]  # with its interpolations unresolved
    choices: dict[str, str]  # in each of GROUPS
    user_values: Values  # what the user's files and overrides chose or set


def quoted(text: object) -> str:
    return QuotedString(str(text), Quote.single).with_quotes()


@contextmanager
def private_hydra() -> Iterator[None]:
    """Hydra's state is global, and the calling program may be using it too."""
    callers = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        yield
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        cause = str(error).partition("Config search path")[0]
        detail = (
            f" {error.__cause__}" if isinstance(error.__cause__, OmegaConfBaseException) else ""
        )
        cause = " ".join((cause + detail).split())[:400]
        raise ConfigError(f"Cannot read the config: {cause}") from None
    finally:
        GlobalHydra.instance().hydra = callers


def read_composed(
    loader: ConfigLoader,
    config_name: str,
    overrides: list[str],
    config: DictConfig,
    layer: str = "",
) -> Composed:
    """`config` is what `loader` composed. `layer` is the group that it is a file of, if any."""
    defaults = loader.compute_defaults_list(config_name, overrides, RunMode.RUN)
    keys: list[str] = []
    files: list[Values] = []
    for entry in defaults.defaults:
        name = str(entry.config_path)
        # A sweep may choose other files for a group, so each point reads those for itself.
        if not is_built_in(name) and (layer or name.partition("/")[0] not in GROUPS):
            content = read_file(name)
            content.pop("defaults", None)
            for part in reversed(entry.package.split(".") if entry.package else []):
                content = {part: content}
            keys += flatten(content)
            files.append(flatten(content))
        elif layer == "judge" and name.startswith("judge/"):
            files.append(flatten({"judge": read_file(name)}))
    first_typed = len(keys)
    for override in defaults.overrides.config_overrides:
        key, value = ".".join(override.key_or_group.split(".")[:2]), override.value()
        keys += [key] if "." in key else flatten({key: value})
    values = flatten(plain := as_dict(config))
    user_values = {k: values.get(k, DELETED) for k in keys if k.partition(".")[0] != "hydra"}
    typed = {key: values.get(key) for key in keys[first_typed:]}
    user_values |= withheld_key([*files, typed])
    choices = {group: defaults.overrides.known_choices.get(group) for group in GROUPS}
    for group in defaults.overrides.deletions.keys() & GROUPS:
        raise ConfigError(f"Every run needs a {group}, so ~{group} cannot remove it.")
    for group, name in choices.items():
        is_overridden = group in defaults.overrides.override_choices
        if name and (is_overridden or (config_name != "config" and name != root().choices[group])):
            user_values[group] = name
    if CHECKPOINT_KEY in user_values:
        user_values["model"] = user_values.pop(CHECKPOINT_KEY)
    return Composed(plain, cast(dict[str, str], choices), user_values)


def as_dict(config: Any) -> dict[str, Any]:
    content = cast(dict[str, Any], OmegaConf.to_container(config))
    return {key: value for key, value in content.items() if key != "hydra"}


def read_file(config_name: str) -> dict[str, Any]:
    """Hydra's own errors do not always name the file."""
    path = config_file(config_name)
    try:
        if isinstance(config := OmegaConf.load(path), DictConfig):
            return as_dict(config)
    except UnicodeError:
        raise ConfigError(f"Cannot read {path}. Save it as UTF-8.") from None
    except (OmegaConfBaseException, YAMLError, OSError) as error:
        raise ConfigError(f"Cannot read {path}: {' '.join(str(error).split())[:300]}") from None
    raise ConfigError(f"Cannot read {path}: it must hold keys with their values, not a list.")


def compose(config_name: str, overrides: list[str], layer: str = "") -> Composed:
    primary, *others = search_path(config_name)
    overrides = overrides + [f"hydra.searchpath=[{quoted(f'file://{other}')}]" for other in others]
    with private_hydra(), initialize_config_dir(str(primary), version_base="1.3"):
        loader = GlobalHydra.instance().config_loader()
        try:
            config = loader.load_configuration(config_name, overrides, RunMode.RUN)
        except ValueError as error:  # how Hydra refuses a malformed defaults list
            raise HydraException(f"{config_name}: {error}") from None
        return read_composed(loader, config_name, overrides, config, layer)


@cache
def root() -> Composed:
    return compose("config", [])


def root_values() -> Values:
    return flatten({key: value for key, value in root().config.items() if key not in GROUPS})


@cache
def compose_file(config_name: str, user_files: tuple[bytes, ...]) -> Composed:
    """Composing is slow, so it is done again only when one of `user_files` has changed."""
    read_file(config_name)
    return compose(config_name, [], layer=config_name.partition("/")[0])


def group_file(group: str, name: str) -> Composed:
    """One file of a group, with the files that its defaults list names."""
    if group == "model" and is_checkpoint(name):
        return Composed({"model": {"source": name}}, {}, {})
    user_files: list[bytes] = []
    if not config_file(f"{group}/{name}").is_relative_to(CONF) and (folder := user_folder()):
        if str(folder / group) not in sys.path:
            sys.path.append(str(folder / group))  # its `_target_` may be a module beside it
        user_files = [bytes(file) + file.read_bytes() for file in folder.glob("*/*.yaml")]
    return compose_file(f"{group}/{name}", tuple(user_files))


def group_config(group: str, name: str) -> dict[str, Any]:
    return deepcopy(group_file(group, name).config.get(group) or {})
