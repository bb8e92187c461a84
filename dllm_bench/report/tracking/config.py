"""A run's config as W&B may see it: with a short hash in place of each path, URL and text."""

import re
from functools import cached_property
from pathlib import Path
from typing import Any

from dllm_bench.hashing import digest
from dllm_bench.store.folder import RunFolder

# A value passes only if it is a number or one word, so a user's own options are covered too.
WORD = re.compile(r"[\w.:+-]{0,64}", re.ASCII)
HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+", re.ASCII)
# These hold a path or a user's text even when they are one word.
PRIVATE_OPTIONS = {"data", "data_root", "output_dir", "include_path", "cache_dir", "routers"}
PRIVATE_OPTIONS |= {"tokenizer", "chat_template", "prompt", "suffix", "stop", "choice_instruction"}
PRIVATE_OPTIONS |= {"anchor"}
HUB_OPTIONS = {"model", "source", "hub", "baseline_model"}
DESCRIBING_KEYS = ("names", "config", "changed", "identity", "other_baseline")


def hidden(text: str) -> str:
    """Values that differ still differ."""
    return f"#{digest(text)[:8]}"


def public_model(name: str) -> str:
    """Of a local model, only the name of its folder."""
    is_path = name.startswith(("/", "~", ".")) or ("/" in name and Path(name).exists())
    return f"{Path(name).name} {hidden(name)}" if is_path else name


def public_value(key: str, value: Any) -> Any:
    if isinstance(value, dict):
        return {name: public_value(name, inner) for name, inner in value.items()}
    if isinstance(value, list):
        return [public_value(key, element) for element in value]
    if not isinstance(value, str) or not value:
        return value
    option = key.rpartition(".")[2]
    if option in HUB_OPTIONS and (HUB_ID.fullmatch(value) or public_model(value) != value):
        return public_model(value)
    return value if WORD.fullmatch(value) and option not in PRIVATE_OPTIONS else hidden(value)


class PublicRun(RunFolder):
    """Whatever is made from its manifest, such as a figure's labels, holds no path or text."""

    @cached_property
    def manifest(self) -> dict[str, Any]:
        stored = RunFolder(self.path).manifest
        parts = {key: stored[key] for key in DESCRIBING_KEYS if key in stored}
        return stored | public_value("", parts)

    @property
    def config(self) -> dict[str, Any]:
        described = ("names", "model_revision", "versions", "hardware")
        return self.manifest["config"] | {key: self.manifest[key] for key in described}
