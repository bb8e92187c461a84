"""Hashes and random streams that are the same on every machine and in every process."""

import hashlib
import json
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import xxhash

CHUNK_BYTES = 1 << 24


def digest(*parts: Any) -> str:
    """SHA-256, in hex, of values that JSON can hold."""
    encoded = json.dumps(parts, sort_keys=True, separators=(",", ":"), default=str)
    return hashlib.sha256(encoded.encode()).hexdigest()


def seed_from(*parts: Any) -> int:
    """A 128-bit seed that depends on `parts` alone."""
    return int(digest(*parts)[:32], 16)


def hash_files(paths: Iterable[Path]) -> str:
    """A hash of the files' contents, which is fast enough for a model's weights."""
    content = xxhash.xxh3_128()
    for path in paths:
        with path.open("rb") as file:
            for piece in iter(partial(file.read, CHUNK_BYTES), b""):
                content.update(piece)
    return content.hexdigest()
