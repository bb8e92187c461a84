"""Reads and writes the files that lie beside the runs: grids, claims, frontiers and reports."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from dllm_bench.errors import StorageError, first_line
from dllm_bench.store.jsonl import replace_file

Stored = TypeVar("Stored", bound=BaseModel)


def read_versioned(
    path: Path,
    cls: type[Stored],
    made_by: str = "reproduce",
    upgrade: Callable[[dict[str, Any]], dict[str, Any]] | None = None,
) -> Stored:
    """Reads a file that has the class's own `format_version`, or version 1 if it can `upgrade`."""
    known = cls.model_fields["format_version"].default
    try:
        content = json.loads(path.read_bytes())
        if upgrade and content["format_version"] == 1:
            content = upgrade(content)
        version = content["format_version"]
        if version != known:
            raise StorageError(f"{path} has format version {version}; this release reads {known}.")
        return cls(**content)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise StorageError(
            f"{path} is damaged ({first_line(error)}). Repeat the `{made_by}` command that made it."
        ) from None


def write_file(path: Path, content: str | bytes) -> None:
    if isinstance(content, str):
        content = content.encode(errors="replace")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, content)
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror}.") from None
