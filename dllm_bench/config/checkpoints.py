"""Which of our model configs a folder or a hub id follows, so that it gets their presets."""

import filecmp
import json
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from dllm_bench.config.groups import BUILT_IN, CONF
from dllm_bench.errors import CheckpointError, ConfigError
from dllm_bench.models.families.table import FAMILIES, MASKED_LM, Family, family_of
from dllm_bench.models.spec import ModelSpec


def hub_id_of(source: str) -> str:
    """A snapshot in the hub's cache lies in models--OWNER--NAME/snapshots/COMMIT."""
    repository = Path(source).parent.parent.name
    if repository.startswith("models--"):
        return repository.removeprefix("models--").replace("--", "/")
    return source


@cache
def configs_by_source() -> dict[str, str]:
    """The hub ignores the case of an id."""
    names = BUILT_IN["model"].split()
    return {OmegaConf.load(CONF / f"model/{name}.yaml").source.lower(): name for name in names}


def configs_by_content(source: str, revision: str | None) -> tuple[str, ...]:
    # Imported late, because the hub's client is slow to import and then fixes its settings.
    from dllm_bench.models.sources.checkpoint import WEIGHTS, Checkpoint
    from dllm_bench.models.sources.files import BUILTIN_FOLDER, read_json

    checkpoint = Checkpoint.locate(source, revision)
    weights = checkpoint.weights.folder / WEIGHTS
    for tiny_model in sorted(BUILTIN_FOLDER.glob("tiny_*")):
        # A fine-tune has the tiny model's config, and a copy with an edited config its weights.
        has_its_config = checkpoint.config == read_json(tiny_model / "config.json")
        if has_its_config or (weights.is_file() and filecmp.cmp(weights, tiny_model / WEIGHTS)):
            return (tiny_model.name,)
    return family_of(checkpoint.config).configs


# Every point of a sweep asks, and the hub should be asked once.
configs_on_hub = cache(configs_by_content)


def configs_for(source: str, revision: str | None) -> tuple[str, ...]:
    """The names in conf/model that fit. There are several if the checkpoint does not say which."""
    name = configs_by_source().get(hub_id_of(source).lower())
    if name:
        return (name,)
    if Path(source).expanduser().is_dir():
        return configs_by_content(source, revision)
    return configs_on_hub(source, revision)


def likely_family(model: dict[str, Any]) -> Family | None:
    """A local folder's family, or else the first of the config's kind. It downloads nothing."""
    # A faulty folder is explained when it is loaded.
    with suppress(OSError, ValueError, TypeError, KeyError, RuntimeError):
        config = json.loads((Path(model["source"]).expanduser() / "config.json").read_bytes())
        family = FAMILIES[str(config["model_type"]).lower()]
        if model.get("kind") in (None, family.kind):
            return family
    of_its_kind = (family for family in FAMILIES.values() if family.kind == model.get("kind"))
    return next(of_its_kind, None)


def lacks_cache(model: ModelSpec) -> bool:
    """A checkpoint that cannot be read is reported when it is loaded, and costs only its runs."""
    try:
        return configs_for(model.source, model.revision) == MASKED_LM.configs
    except CheckpointError:
        return False


def which_model(source: str, first: str, second: str, differing: dict[str, Any]) -> ConfigError:
    """`differing` holds the first config's value of each key in which the two differ."""
    example = " ".join(
        f"{key}={value if isinstance(value, str) else json.dumps(value)}"
        for key, value in differing.items()
    )
    return ConfigError(
        f"The files of {source} do not say whether it is like {first} or like {second}, and those "
        f"run with different values of {', '.join(differing)}. Name one, as in `model={first} "
        f"model.source={source}`, or give the values, as in `{example}`."
    )
