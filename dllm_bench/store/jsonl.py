"""Files that survive a kill or a full disk: logs that only grow, and whole-file replacement."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import orjson

logger = logging.getLogger(__name__)
Line = dict[str, Any]


def encode_line(record: Line) -> bytes:
    return json.dumps(record, default=str).encode() + b"\n"


def decode_line(line: bytes) -> Any:
    """None if it is damaged. orjson is much faster, but refuses NaN and lone surrogates."""
    for loads in (orjson.loads, json.loads):
        with suppress(ValueError):
            return loads(line)
    return None


def read_lines(path: Path) -> Iterator[Line]:
    """The whole lines of a log. A last line without its newline was cut off, and is left out."""
    if not path.exists():
        return
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.endswith(b"\n") or not line.strip():
                continue
            record = decode_line(line)
            if isinstance(record, dict) and "id" in record:
                yield record
            else:
                logger.warning(
                    "%s, line %d is damaged. Running the command again replaces it.", path, number
                )


def append_line(path: Path, record: Line) -> None:
    """Returns once the line is on disk. A line that an earlier writer left cut off is dropped."""
    with path.open("a+b") as file:
        size = file.seek(0, os.SEEK_END)
        if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
            file.seek(0)
            file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))
        file.write(encode_line(record))
        file.flush()
        os.fsync(file.fileno())


def replace_file(path: Path, content: bytes) -> None:
    """Readers see the old content or the new, never a part."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
