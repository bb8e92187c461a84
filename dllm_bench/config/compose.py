"""Has Hydra compose a config, and finds out which of its values the user has set."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from typing import Any, cast

from hydra import initialize_config_dir
from hydra._internal.defaults_list import DefaultsList, create_defaults_list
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
        if isinstance(error.__cause__, OmegaConfBaseException):
            cause += f" {error.__cause__}"
        raise ConfigError(f"Cannot read the config: {' '.join(cause.split())[:400]}") from None
    finally:
        GlobalHydra.instance().hydra = callers


def values_by_file(defaults: DefaultsList, layer: str) -> dict[str, Values]:
    """What each file of a defaults list sets, by its config name, from the first to the last."""
    by_file = {}
    for entry in defaults.defaults:
        name = str(entry.config_path)
        group = name.partition("/")[0]
        # A sweep may choose other files for a group, so each point reads those for itself.
        is_read_later = not layer and group in GROUPS
        # Our own judge files count too, because a key belongs to the file that names its URL.
        if is_read_later or (is_built_in(name) and group != "judge"):
            continue
        if group == "experiment":
            check_has_its_own_name(name)
        content = read_file(name)
        content.pop("defaults", None)
        for part in reversed(entry.package.split(".") if entry.package else []):
            content = {part: content}
        by_file[name] = flatten(content)
    return by_file


def overridden_keys(defaults: DefaultsList) -> list[str]:
    """The keys that the command line sets, cut to the two levels that `flatten` keeps."""
    keys: list[str] = []
    for override in defaults.overrides.config_overrides:
        key = ".".join(override.key_or_group.split(".")[:2])
        keys += [key] if "." in key else flatten({key: override.value()})
    return keys


def read_composed(
    loader: ConfigLoader, config_name: str, overrides: list[str], config: DictConfig
) -> Composed:
    """`config` is what `loader` composed."""
    defaults = loader.compute_defaults_list(config_name, overrides, RunMode.RUN)
    return with_user_values(config_name, config, defaults)


def with_user_values(
    config_name: str, config: DictConfig, defaults: DefaultsList, layer: str = ""
) -> Composed:
    """`layer` is the group that `config_name` is a file of, if any."""
    removed = sorted(defaults.overrides.deletions.keys() & GROUPS)
    if removed:
        raise ConfigError(f"Every run needs a {removed[0]}, so ~{removed[0]} cannot remove it.")

    content = as_dict(config)
    values = flatten(content)
    by_file = values_by_file(defaults, layer)
    typed = {key: values.get(key) for key in overridden_keys(defaults)}
    in_user_files = [key for name in by_file if not is_built_in(name) for key in by_file[name]]
    user_values = {
        key: values.get(key, DELETED)
        for key in [*in_user_files, *typed]
        if key.partition(".")[0] != "hydra"
    }
    user_values |= withheld_key([*by_file.values(), typed])

    choices = {group: defaults.overrides.known_choices.get(group) for group in GROUPS}
    for group, name in choices.items():
        is_overridden = group in defaults.overrides.override_choices
        if name and (is_overridden or (config_name != "config" and name != root().choices[group])):
            user_values[group] = name
    if CHECKPOINT_KEY in user_values:
        user_values["model"] = user_values.pop(CHECKPOINT_KEY)
    return Composed(content, cast(dict[str, str], choices), user_values)


def as_dict(config: Any) -> dict[str, Any]:
    content = cast(dict[str, Any], OmegaConf.to_container(config))
    return {key: value for key, value in content.items() if key != "hydra"}


def read_file(config_name: str) -> dict[str, Any]:
    """Hydra's own errors do not always name the file."""
    path = config_file(config_name)
    try:
        config = OmegaConf.load(path)
        if isinstance(config, DictConfig):
            return as_dict(config)
    except UnicodeError:
        raise ConfigError(f"Cannot read {path}. Save it as UTF-8.") from None
    except (OmegaConfBaseException, YAMLError, OSError) as error:
        raise ConfigError(f"Cannot read {path}: {' '.join(str(error).split())[:300]}") from None
    raise ConfigError(f"Cannot read {path}: it must hold keys with their values, not a list.")


def check_has_its_own_name(config_name: str) -> None:
    """Hydra itself loads an experiment, and it would take ours in place of the user's."""
    ours = CONF / f"{config_name}.yaml"
    if ours.exists() and not ours.samefile(config_file(config_name)):
        raise ConfigError(
            f"{config_file(config_name)} has the name of one of our experiments. Rename it."
        )


def check_extends_another(config_name: str) -> None:
    """Hydra would recurse without end on a file that names itself in its `defaults`."""
    defaults = read_file(config_name).get("defaults")
    if isinstance(defaults, list) and config_name.rpartition("/")[2] in defaults:
        raise ConfigError(
            f"{config_file(config_name)} names itself in its `defaults`. A file of yours replaces "
            "ours of the same name, so give it another name to extend ours."
        )


@contextmanager
def hydra_loader(config_name: str) -> Iterator[tuple[Any, list[str]]]:
    """A loader for that config, and the overrides that complete its search path."""
    primary, *others = search_path(config_name)
    searched = [f"hydra.searchpath=[{quoted(f'file://{other}')}]" for other in others]
    with private_hydra(), initialize_config_dir(str(primary), version_base="1.3"):
        try:
            yield GlobalHydra.instance().config_loader(), searched
        except ConfigError:
            raise
        except ValueError as error:  # how Hydra refuses a malformed defaults list
            raise HydraException(f"{config_name}: {error}") from None


def compose(config_name: str, overrides: list[str]) -> Composed:
    with hydra_loader(config_name) as (loader, searched):
        config = loader.load_configuration(config_name, overrides + searched, RunMode.RUN)
        return read_composed(loader, config_name, overrides + searched, config)


@cache
def root() -> Composed:
    return compose("config", [])


def root_values() -> Values:
    return flatten({key: value for key, value in root().config.items() if key not in GROUPS})


@cache
def compose_file(config_name: str, user_files: tuple[bytes, ...]) -> Composed:
    """It is composed again only when one of `user_files` has changed.

    A command reads dozens of these files. Hydra's public call would add its own settings to each,
    which takes three times as long as the rest.
    """
    check_extends_another(config_name)
    with hydra_loader(config_name) as (loader, searched):
        overrides, files = loader._parse_overrides_and_create_caching_repo(config_name, searched)
        defaults = create_defaults_list(
            files, config_name, overrides, prepend_hydra=False, skip_missing=False
        )
        config = loader._compose_config_from_defaults_list(defaults.defaults, files)
        return with_user_values(config_name, config, defaults, config_name.partition("/")[0])


def group_file(group: str, name: str) -> Composed:
    """One file of a group, with the files that its defaults list names."""
    if group == "model" and is_checkpoint(name):
        return Composed({"model": {"source": name}}, {}, {})
    config_name = f"{group}/{name}"
    folder = user_folder()
    if folder is None or config_file(config_name).is_relative_to(CONF):
        return compose_file(config_name, ())
    if str(folder / group) not in sys.path:
        sys.path.append(str(folder / group))  # its `_target_` may be a module beside it
    user_files = [bytes(file) + file.read_bytes() for file in folder.glob("*/*.yaml")]
    return compose_file(config_name, tuple(user_files))


def group_config(group: str, name: str) -> dict[str, Any]:
    return deepcopy(group_file(group, name).config.get(group) or {})
