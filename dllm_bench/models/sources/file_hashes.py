"""Hashes of a model's files. Those of large files are kept, since they take many seconds."""

import hashlib
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from dllm_bench.hashing import digest
from dllm_bench.locations import user_cache
from dllm_bench.models.sources import files
from dllm_bench.store.jsonl import replace_file

LARGE_BYTES = 1 << 26


def remembered(key: Any, compute: Callable[[], str | None]) -> str | None:
    path = user_cache() / "hashes" / digest(key)
    with suppress(OSError):
        return path.read_text()
    value = compute()
    if value:
        with suppress(OSError):  # a read-only home only costs time
            path.parent.mkdir(parents=True, exist_ok=True)
            replace_file(path, value.encode())
    return value


def hash_once(kind: str, paths: Sequence[Path], compute: Callable[[], str]) -> str:
    """Any write changes a file's ctime, even one that restores its size and mtime."""
    stats = {str(path.resolve()): path.stat() for path in paths}
    if sum(stat.st_size for stat in stats.values()) < LARGE_BYTES:
        return compute()
    key = [(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats.items()]
    return remembered([kind, key], compute) or ""


def sha256_of(path: Path) -> str:
    def compute() -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    return hash_once("sha256", [path], compute)


def sha256_on_hub(hub_id: str, commit: str, name: str) -> str | None:
    """The hub lists it for every large file, so weights are identified before they are fetched."""

    def look_up() -> str | None:
        listed = files.hub_listing(hub_id, commit).get(name) or ""
        return listed if re.fullmatch("[0-9a-f]{64}", listed) else None

    return remembered([hub_id, commit, name], look_up)
