"""Which decoders go with which models."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from dllm_bench.config.building import target_class
from dllm_bench.config.compose import group_config
from dllm_bench.config.groups import names_in
from dllm_bench.engine.decoder import BaseDecoder
from dllm_bench.errors import ConfigError

KIND_OF_MODEL_TYPE = {"diffusion_gemma": "uniform", "llada2_moe": "block_causal"}
# The root config's baseline, `vanilla`, cannot run on these.
DEFAULTS_OF_KIND: dict[str, dict[str, Any]] = {"block_causal": {"baseline": "token_editing"}}


def kind_of(model: dict[str, Any]) -> str | None:
    """From the model's config, or else from a local checkpoint's. None if neither tells."""
    if model.get("kind"):
        return model["kind"]
    # A faulty folder is explained when it is loaded.
    with suppress(OSError, ValueError, TypeError, KeyError, RuntimeError):
        config = json.loads((Path(model["source"]).expanduser() / "config.json").read_bytes())
        return KIND_OF_MODEL_TYPE[config["model_type"]]
    return None


def models_of(kinds: tuple[str, ...]) -> list[str]:
    return [name for name in names_in("model") if group_config("model", name).get("kind") in kinds]


def decoder_class(name: str) -> type[BaseDecoder]:
    config = group_config("decoder", name)
    if "_target_" not in config:
        raise ConfigError(f"decoder/{name}.yaml needs a line like `_target_: my_file.MyDecoder`.")
    return target_class(config, BaseDecoder)


def wrong_pair(decoder: str, needed: tuple[str, ...], model: str, kind: str) -> ConfigError:
    fitting = [name for name in names_in("decoder") if kind in decoder_class(name).model_kinds]
    return ConfigError(
        f"{decoder} needs a {' or '.join(needed)} model, and {model} is {kind}. "
        f"{model} works with {', '.join(fitting)}; "
        f"{decoder} works with {', '.join(models_of(needed))}."
    )


def check_kind(decoder: BaseDecoder, kind: str) -> None:
    """For a model whose kind is known only once its checkpoint is read."""
    if kind not in decoder.model_kinds:
        raise wrong_pair(type(decoder).__name__, decoder.model_kinds, "this model", kind)
