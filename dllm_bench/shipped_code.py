"""Tells the package's files as they were shipped from those that a user has edited or added.

It compares contents with a list of hashes, so it needs no git, and works in a wheel too.
"""

import hashlib
import json
import os
from functools import cache
from pathlib import Path

from dllm_bench.hashing import digest

PACKAGE = Path(__file__).parent
HASHES = PACKAGE / "shipped_code.json"
HASHES_VARIABLE = "DLLM_BENCH_SHIPPED_CODE"  # the path of another list
# A class here depends only on the files that it imports.
EXTENSIBLE = ("decoders", "graders", "tasks")
# These take part in every answer.
ENGINE = ("decoder_api.py", "engine", "models", "routers")


def file_hash(content: bytes) -> str:
    """A checkout's line endings are no edit."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:16]


def current_hashes(parts: tuple[str, ...] = EXTENSIBLE + ENGINE) -> dict[str, str]:
    """By each file's path within the package."""
    hashes = {}
    for part in parts:
        path = PACKAGE / part
        for file in [path] if path.is_file() else path.rglob("*.py"):
            name = file.relative_to(PACKAGE)
            # An editor's lock file or checkpoint cannot be imported.
            if all(map(str.isidentifier, name.with_suffix("").parts)):
                hashes[name.as_posix()] = file_hash(file.read_bytes())
    return dict(sorted(hashes.items()))


def record_hashes(file: Path = HASHES) -> None:
    file.write_text(json.dumps(current_hashes(), indent=1) + "\n")


@cache
def shipped_hashes() -> dict[str, str]:
    return json.loads(Path(os.environ.get(HASHES_VARIABLE, HASHES)).read_bytes())


def is_shipped(path: Path, content: bytes) -> bool:
    if not path.is_relative_to(PACKAGE):
        return False
    return shipped_hashes().get(path.relative_to(PACKAGE).as_posix()) == file_hash(content)


@cache
def engine_edits() -> dict[str, str]:
    """The hashes of the engine's files that differ. They are read once, as they are imported."""
    shipped = shipped_hashes()
    current = current_hashes(ENGINE)
    return {name: found for name, found in current.items() if shipped.get(name) != found}


def engine_code_hash() -> str | None:
    return digest(engine_edits())[:12] if engine_edits() else None
