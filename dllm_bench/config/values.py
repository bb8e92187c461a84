"""Config values by dotted key, and their interpolation."""

import os
import re
from collections import defaultdict
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from dllm_bench.errors import ConfigError, first_line

Values = dict[str, Any]
DELETED = ...  # the value of a key that `~key` has removed
# How a token is drawn from the logits. A run and its baseline must agree in these.
SAMPLING_KEYS = ("decoder.temperature", "decoder.top_p", "decoder.top_k", "decoder.end_tokens")
# Shared, so that ${now:...} is the same throughout a sweep.
RESOLVER_CACHE: dict[str, Any] = defaultdict(dict)

# For Hydra's own folder, which lies in output_dir.
OmegaConf.register_new_resolver(
    "expanduser",
    lambda path: os.path.expanduser(str(path)),  # noqa: PTH111
    replace=True,
)


def flatten(config: dict[str, Any]) -> Values:
    """Only one level is flattened, because an option's own value may be a dictionary."""
    values: Values = {}
    for key, value in config.items():
        if isinstance(value, dict):
            values |= {f"{key}.{option}": inner for option, inner in value.items()}
        else:
            values[key] = value
    return values


def section(values: Values, name: str) -> Values:
    """The values under `name.`, without that prefix."""
    return {k.removeprefix(f"{name}."): v for k, v in values.items() if k.startswith(f"{name}.")}


def literal(value: Any, opening: str = r"\$\{") -> Any:
    """The value with each `${` escaped, so that interpolation leaves its text as it is."""
    if isinstance(value, list):
        return [literal(element, opening) for element in value]
    if not isinstance(value, str):
        return value
    return re.sub(rf"(\\*){opening}", lambda found: found[1] * 2 + r"\${", value)


def interpolate(values: Values, context: Values | None = None) -> Values:
    """Resolve each `${...}` in `values`. They may refer to each other and to `context`."""
    pending = [key for key, value in values.items() if "${" in str(value)]
    if not pending:
        return values
    config = DictConfig({}, flags={"allow_objects": True})
    resolved = dict(values)
    OmegaConf.set_cache(config, RESOLVER_CACHE)
    try:
        for key, value in ((context or {}) | values).items():
            OmegaConf.update(config, key, value)
        for key in pending:
            value = OmegaConf.select(config, key)
            is_container = OmegaConf.is_config(value)
            resolved[key] = OmegaConf.to_container(value, resolve=True) if is_container else value
    except OmegaConfBaseException as error:
        raise ConfigError(
            f"Cannot resolve the ${{...}} in {key} ({first_line(error)}). "
            "To keep it as text, write \\${."
        ) from None
    RESOLVER_CACHE.update(OmegaConf.get_cache(config))
    return resolved
