"""Turns a file, compressed or not, into text."""

import bz2
import gzip
import io
import json
import logging
import lzma
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from bs4 import UnicodeDammit

from dllm_bench.errors import DataError

logger = logging.getLogger(__name__)
SAMPLE_BYTES = 1 << 20
# What another script, or UTF-8 with a damaged byte, looks like when it is read as Windows-1252.
GARBLED = re.compile(r"[\xa1-\xff]{4}|[ÂÃ][\xa1-\xbf]|â€")
NAME_IT = "Save it as UTF-8, or name its encoding with task.encoding="


def open_with_arrow(path: Path) -> IO[bytes]:
    import pyarrow

    return io.BufferedReader(pyarrow.input_stream(path, compression="detect"))


def open_zipped(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        # macOS adds hidden files of its own.
        names = [name for name in archive.namelist() if not re.search(r"/$|(^|/)\.[^/]*$", name)]
        if len(names) != 1:
            raise DataError(f"{path} holds {len(names)} files. Unpack it, and name one of them.")
        return archive.open(names[0])


OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".lzma": lzma.open,
    ".zst": open_with_arrow,
    ".lz4": open_with_arrow,
    ".zip": open_zipped,
}


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    try:
        with OPENERS.get(path.suffix.lower(), lambda path: path.open("rb"))(path) as file:
            yield file
    # zipfile raises RuntimeError for a password, and for a method that it lacks.
    except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as e:
        raise DataError(f"Cannot read {path}: {getattr(e, 'strerror', None) or e}.") from None


def unpacked_name(path: Path) -> Path:
    """What the file would be called after decompression."""
    if path.suffix.lower() == ".zip":
        with opened(path) as file:
            return Path(file.name)
    return path.with_suffix("") if path.suffix.lower() in OPENERS else path


def detect(path: Path, raw: bytes) -> tuple[str, str]:
    """Detect the encoding of `raw`, and return the decoded text and the encoding."""
    found = UnicodeDammit(raw, user_encodings=[json.detect_encoding(raw), "windows-1252"])
    text, encoding = found.unicode_markup or "", found.original_encoding or "utf-8"
    if text and found.contains_replacement_characters:
        raise DataError(f"{path} is not text in any encoding that was tried. {NAME_IT}.")
    garbled = GARBLED.search(text)
    odd = garbled or re.search(r"[^\x00-\x7f]", text)
    if encoding.startswith("utf") or odd is None:
        return text, encoding
    quoted = text[odd.start() : odd.start() + 30].partition("\n")[0]
    line = text.count("\n", 0, odd.start()) + 1
    reading = f"{path} is not valid Unicode. As {encoding}, it gives {quoted!r} on line {line}"
    if garbled or encoding != "windows-1252":
        raise DataError(f"{reading}, which cannot be trusted. {NAME_IT}.")
    logger.warning("%s. Is that wrong? %s.", reading, NAME_IT)
    return text, encoding


def decode(path: Path, raw: bytes, encoding: str) -> str:
    try:
        return raw.decode(encoding)
    except UnicodeDecodeError as error:
        line = raw[: error.start].decode(encoding, "replace").count("\n") + 1
        raise DataError(f"{path}, line {line}: not valid {encoding} text.") from None


def cleaned(text: str) -> str:
    # Files that were joined keep a byte order mark each.
    text = re.sub(r"\r\r?\n?", "\n", text.replace("\ufeff", "")).rstrip("\x1a")
    return unicodedata.normalize("NFC", text)


def read_text(path: Path, encoding: str | None = None) -> str:
    with opened(path) as file:
        raw = file.read()
    if raw.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"PAR1")):
        raise DataError(f"{path} is named as text, but is a spreadsheet, an archive or Parquet.")
    if not raw:
        return ""
    text = decode(path, raw, encoding) if encoding else detect(path, raw)[0]
    if text[:100].count("\0") > 5:  # one may be a stray; many are UTF-16 that was misread
        raise DataError(f"{path} holds null characters, so it was not read as text. {NAME_IT}.")
    return cleaned(text)


def stream_lines(path: Path) -> Iterator[str]:
    """Yield each line of the text that `read_text` gives. The file's start decides the encoding."""
    with opened(path) as file:
        sample = bytearray(file.read(SAMPLE_BYTES))
        while not sample[-1:].isascii() and (more := file.read(4)):  # end on a whole character
            sample += more
    encoding, number = detect(path, bytes(sample))[1], 0
    try:
        with opened(path) as file:
            for line in io.TextIOWrapper(file, encoding):
                number += 1
                yield cleaned(line)
    except UnicodeDecodeError:
        raise DataError(
            f"{path} is not {encoding} after line {number}. Save it as UTF-8."
        ) from None


def check_encoding(name: str) -> None:
    try:
        "".encode(name)  # refuses the codecs that are not for text, such as base64
    except (LookupError, ValueError):
        raise ValueError("no known text encoding has this name; try utf-8 or cp1251") from None
