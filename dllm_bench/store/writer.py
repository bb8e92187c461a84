"""Writes a run to disk, as the only process that does."""

import errno
import io
import json
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from dllm_bench.errors import DamagedRunError, StorageError
from dllm_bench.hashing import digest
from dllm_bench.store.folder import MANIFEST, RunFolder
from dllm_bench.store.jsonl import Line, append_line, encode_line, replace_file

logger = logging.getLogger(__name__)
RESERVE = ".reserve"
RESERVE_BYTES = 1 << 18
DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


class RunWriter:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.folder = RunFolder(path)

    def stored_manifest(self) -> dict[str, Any] | None:
        """None if there is none, or if it was damaged and has now been set aside."""
        file = self.path / MANIFEST
        if not file.exists():
            return None
        try:
            return self.folder.manifest
        except DamagedRunError:
            # The folder's name holds the run's identity, so its samples are still this run's.
            kept = file.replace(file.with_name(f"{MANIFEST}.damaged"))
            logger.warning(
                "%s was damaged, so it is written again. The old one is now %s, and the run's "
                "finished items are kept.",
                file,
                kept.name,
            )
            return None

    def write_manifest(self, manifest: dict[str, Any]) -> None:
        replace_file(self.path / MANIFEST, json.dumps(manifest, indent=2).encode() + b"\n")
        self.folder = RunFolder(self.path)

    def rewrite(self, log: str, lines: Iterable[Line]) -> None:
        replace_file(self.path / log, b"".join(map(encode_line, lines)))

    def append(self, log: str, *lines: Line) -> None:
        """On a full disk the reserve makes room for these lines, and then the run stops."""
        for index, line in enumerate(lines):
            try:
                append_line(self.path / log, line)
            except OSError as error:
                if error.errno in DISK_FULL:
                    (self.path / RESERVE).unlink(missing_ok=True)
                    for unwritten in lines[index:]:
                        append_line(self.path / log, unwritten)
                raise

    def write_trace(self, id: str, arrays: dict[str, Any]) -> str:
        """Returns the file's path within the run."""
        name = f"traces/{digest(id)[:16]}.npz"
        content = io.BytesIO()
        np.savez_compressed(content, **arrays)
        self.write_file(name, content.getvalue())
        return name

    def write_file(self, name: str, content: bytes) -> None:
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        replace_file(self.path / name, content)


@contextmanager
def storage_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except Timeout:
        raise StorageError(
            f"Another process is working on {path}, so this one skips that run."
        ) from None
    except OSError as error:
        raise StorageError(
            f"Cannot write to {path}: {error.strerror or error}. Finished items are kept, "
            "and the same command resumes."
        ) from error


@contextmanager
def open_run(path: Path) -> Iterator[RunWriter]:
    """The system frees the lock when its process dies, so a killed run is never left locked."""
    with storage_errors(path):
        path.mkdir(parents=True, exist_ok=True)
        with FileLock(path / ".lock", blocking=False, thread_local=False):
            try:
                # Random bytes, which a compressing file system cannot shrink.
                (path / RESERVE).write_bytes(os.urandom(RESERVE_BYTES))
                yield RunWriter(path)
            finally:
                with suppress(OSError):
                    (path / RESERVE).unlink()
