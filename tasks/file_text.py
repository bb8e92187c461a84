"""Turns a file, compressed or not, into text. fsspec opens it, and Beautiful Soup decodes it."""

import io
import json
import logging
import lzma
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import fsspec
import pyarrow
from bs4 import UnicodeDammit

from dllm_bench.errors import DataError

logger = logging.getLogger(__name__)
COMPRESSIONS = (".gz", ".bz2", ".xz", ".lzma", ".zip", ".zst", ".lz4")
# zipfile raises RuntimeError for a password, and for a method that it lacks.
READ_ERRORS = (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
BINARY_FILE_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"PAR1")
# What another script, or UTF-8 with a damaged byte, looks like when it is read as Windows-1252.
GARBLED = re.compile(r"[\xa1-\xff]{4}|[ÂÃ][\xa1-\xbf]|â€")
NAME_THE_ENCODING = "Save it as UTF-8, or name its encoding with task.encoding="


def zipped_name(path: Path) -> str:
    with zipfile.ZipFile(path) as archive:
        # Folders do not count, and macOS adds hidden files of its own.
        names = [name for name in archive.namelist() if not re.search(r"/$|(^|/)\.[^/]*$", name)]
    if len(names) != 1:
        raise DataError(f"{path} holds {len(names)} files. Unpack it, and name one of them.")
    return names[0]


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    suffix = path.suffix.lower()
    try:
        if suffix == ".zip":
            file = zipfile.Path(path, zipped_name(path)).open("rb")
        elif suffix in (".zst", ".lz4"):  # fsspec needs a further package for each of these
            file = io.BufferedReader(pyarrow.input_stream(path))
        else:
            file = fsspec.filesystem("file").open(path, compression="infer")
        with file:
            yield file
    except READ_ERRORS as error:
        cause = getattr(error, "strerror", None) or error
        raise DataError(f"Cannot read {path}: {cause}.") from None


def format_of(path: Path) -> str:
    """The ending that the file has after decompression, in lower case."""
    if path.suffix.lower() == ".zip":
        with opened(path) as file:
            path = Path(file.name)
    elif path.suffix.lower() in COMPRESSIONS:
        path = path.with_suffix("")
    return path.suffix.lower()


def decode_unnamed(path: Path, raw: bytes) -> str:
    """Reads Unicode, or else Windows-1252, in which Excel saves a CSV file in western countries."""
    decoded = UnicodeDammit(raw, user_encodings=[json.detect_encoding(raw), "windows-1252"])
    text = decoded.unicode_markup or ""
    encoding = decoded.original_encoding or "utf-8"
    if encoding.startswith("utf") and not decoded.contains_replacement_characters:
        return text
    garbled = GARBLED.search(text)
    example = garbled or re.search(r"[^\x00-\x7f]", text)
    start = example.start() if example else 0
    quoted = text[start : start + 30].partition("\n")[0]
    line = text.count("\n", 0, start) + 1
    reading = f"{path} is not valid Unicode. As {encoding}, it gives {quoted!r} on line {line}"
    if garbled or encoding != "windows-1252" or decoded.contains_replacement_characters:
        raise DataError(f"{reading}, which cannot be trusted. {NAME_THE_ENCODING}.")
    logger.warning("%s. Is that wrong? %s.", reading, NAME_THE_ENCODING)
    return text


def cleaned(text: str) -> str:
    text = text.replace("\ufeff", "")  # files that were joined keep a byte order mark each
    text = re.sub(r"\r\r?\n?", "\n", text).rstrip("\x1a")
    return unicodedata.normalize("NFC", text)


def read_text(path: Path, encoding: str | None = None) -> str:
    with opened(path) as file:
        raw = file.read()
    if not raw:
        return ""
    if raw.startswith(BINARY_FILE_STARTS):
        raise DataError(f"{path} is named as text, but is a spreadsheet, an archive or Parquet.")
    try:
        text = raw.decode(encoding) if encoding else decode_unnamed(path, raw)
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise DataError(f"{path}, line {line}: not valid {encoding} text.") from None
    if text[:100].count("\0") > 5:  # one may be a stray; many are UTF-16 that was misread
        raise DataError(f"{path} holds null characters, so it is no text. {NAME_THE_ENCODING}.")
    return cleaned(text)


def stream_lines(path: Path) -> Iterator[str]:
    """The lines of a Unicode file that may be too large to read whole."""
    with opened(path) as file:
        encoding = json.detect_encoding(file.read(4))
    try:
        with opened(path) as file:
            yield from map(cleaned, io.TextIOWrapper(file, encoding))
    except UnicodeDecodeError:
        raise DataError(f"{path} is not valid {encoding} text. Save it as UTF-8.") from None
