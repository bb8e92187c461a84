"""Reads rows from JSON Lines, JSON, CSV, TSV or Parquet, as people really save them."""

import codecs
import csv
import io
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dllm_bench.errors import DataError, first_line
from dllm_bench.graders.base import Row
from dllm_bench.tasks.values import column_name, is_blank

Columns = tuple[tuple[str, ...], ...]  # each needed column, with the names that it may have
SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".txt", ".parquet")
DELIMITERS = ",\t;|"
HEADER_WITHIN = 30  # lines
BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


@dataclass(frozen=True)
class Record:
    where: str  # for error messages
    values: Row


def read_file(path: Path, columns: Columns) -> list[Record]:
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise DataError(f"Cannot read {path}: save it as JSON Lines, JSON, CSV, TSV or Parquet.")
    if suffix == ".parquet":
        return to_records(str(path), parquet_rows(path), columns)
    text = read_text(path)
    is_json = "json" in suffix or (suffix == ".txt" and text.lstrip().startswith(("{", "[")))
    rows = json_rows(path, text) if is_json else table_rows(path, text, columns)
    return to_records(str(path), rows, columns)


def stream_file(path: Path, columns: Columns) -> Iterator[Record]:
    """JSON Lines is read a line at a time, so its size does not matter; other formats whole."""
    if path.suffix.lower() not in (".jsonl", ".ndjson"):
        yield from read_file(path, columns)
        return
    with path.open("rb") as file:
        encoding = encoding_of(file.read(1 << 20))

    def rows() -> Iterator[tuple[str, Any]]:
        number = 0
        try:
            with path.open(encoding=encoding) as lines:
                for number, line in enumerate(lines, 1):
                    if line := line.strip("\ufeff\x1a \t\n"):
                        yield f"line {number}", json.loads(unicodedata.normalize("NFC", line))
        except json.JSONDecodeError as error:
            raise DataError(f"{path}, line {number}: not valid JSON ({error.msg}).") from None
        except UnicodeDecodeError:
            raise DataError(
                f"{path} is not {encoding} after line {number}. Save it as UTF-8."
            ) from None

    yield from checked_records(str(path), rows(), columns)


def to_records(source: str, rows: Iterable[tuple[str, Any]], columns: Columns) -> list[Record]:
    if records := list(checked_records(source, rows, columns)):
        return records
    raise DataError(f"{source} holds no rows.")


def checked_records(
    source: str, rows: Iterable[tuple[str, Any]], columns: Columns
) -> Iterator[Record]:
    for place, row in rows:
        where = f"{source}, {place}"
        if not isinstance(row, dict):
            raise DataError(f"{where}: expected an object with named fields, not {row!r:.60}.")
        values = {column_name(name): value for name, value in row.items()}
        if len(values) < len(row):
            raise DataError(f"{where}: two fields have the same name: {', '.join(row)}.")
        if all(map(is_blank, values.values())):
            continue
        for names in columns:
            if all(is_blank(values.get(name)) for name in names):
                filled = ", ".join(name for name, value in values.items() if not is_blank(value))
                raise DataError(f"{where}: no value for {' or '.join(names)} (it has {filled}).")
        yield Record(where, values)


def read_text(path: Path) -> str:
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None
    if raw.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"PAR1")):
        raise DataError(f"{path} is a spreadsheet, an archive or Parquet, not the text it claims.")
    try:
        text = raw.decode(encoding_of(raw))
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise DataError(
            f"{path}, line {line}: not valid {error.encoding} text. Save the file as UTF-8."
        ) from None
    # Files that were joined keep a byte order mark each.
    text = re.sub(r"\r\r?\n?", "\n", text.replace("\ufeff", "")).rstrip("\x1a")
    return unicodedata.normalize("NFC", text)


def encoding_of(raw: bytes) -> str:
    for mark, encoding in BYTE_ORDER_MARKS.items():
        if raw.startswith(mark):
            return encoding
    if raw[:200].count(0) > len(raw[:200]) / 5:
        return "utf-16-be" if raw[:200:2].count(0) > raw[1:200:2].count(0) else "utf-16-le"
    # Any valid multi-byte character means UTF-8; a bad byte beside it is then damage.
    return "utf-8" if raw.isascii() or not raw.decode(errors="ignore").isascii() else "cp1252"


def json_rows(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    """A list, an object around one list, or objects one after another."""
    decoder, blank = json.JSONDecoder(strict=False), re.compile(r"\s*")
    values, at, line = [], 0, 1
    while (start := blank.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", at, start)
        try:
            value, at = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            line = error.lineno if text[start] == "[" else line
            raise DataError(f"{path}, line {line}: not valid JSON ({error.msg}).") from None
        values.append((f"line {line}", value))
        line += text.count("\n", start, at)
    if len(values) == 1:
        [(_, whole)] = values
        parts = list(whole.values()) if isinstance(whole, dict) else [whole]
        tables = [each for each in parts if isinstance(each, list) and each]
        tables = [each for each in tables if each is whole or isinstance(each[0], dict)]
        if whole == [] or len(tables) == 1:
            values = [(f"row {at}", row) for each in tables for at, row in enumerate(each, 1)]
    yield from values


def find_header(path: Path, lines: list[str], columns: Columns) -> tuple[int, str]:
    """The first line that names every needed column, and its delimiter."""
    for index, line in enumerate(lines[:HEADER_WITHIN]):
        # The delimiter that gives most cells first: a one-column file fits them all.
        for delimiter in sorted(DELIMITERS, key=line.count, reverse=True):
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if all({*map(column_name, cells)} & {*names} for names in columns):
                return index, delimiter
    needed = "; ".join(" or ".join(names) for names in columns)
    first = next((line.strip() for line in lines if line.strip()), "")
    raise DataError(
        f"{path} has no header line with the columns {needed}. It begins {first!r:.80}."
    )


def table_rows(path: Path, text: str, columns: Columns) -> Iterator[tuple[str, Row]]:
    """Every value stays text, so leading zeros survive."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    lines = io.StringIO(text).readlines()
    skipped, delimiter = find_header(path, lines, columns)
    reader = csv.reader(lines[skipped:], delimiter=delimiter, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        header = [column_name(cell) for cell in next(reader)]
        if repeated := [name for name in header if name and header.count(name) > 1]:
            raise DataError(f"{path}, line {line}: two columns are named {repeated[0]}.")
        width = max(at for at, name in enumerate(header, 1) if name)
        line = skipped + reader.line_num + 1
        for cells in reader:
            if any(cell.strip() for cell in cells[max(width, len(header)) :]):
                raise DataError(
                    f"{path}, line {line}: {len(cells)} cells under {len(header)} columns. "
                    f"Put quotes around a value that holds {delimiter!r}."
                )
            if [column_name(cell) for cell in cells] != header:  # joined files repeat the header
                named = zip(header, cells, strict=False)
                yield f"line {line}", {name: cell.strip() for name, cell in named if name}
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"{path}, line {line}: a quote is out of place ({error}).") from None


def parquet_rows(path: Path) -> Iterator[tuple[str, Row]]:
    from pyarrow import ArrowException, parquet

    try:
        rows = parquet.read_table(path).to_pylist()
    except (ArrowException, OSError) as error:
        raise DataError(f"Cannot read {path} as Parquet: {first_line(error)}") from None
    return ((f"row {at}", row) for at, row in enumerate(rows, 1))
