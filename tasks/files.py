"""Reads rows from JSON Lines, JSON, CSV, TSV, Parquet or plain text, as people really save them."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from dllm_bench.errors import DataError, first_line
from dllm_bench.graders.base import Row
from dllm_bench.tasks.chats import is_turn
from dllm_bench.tasks.damage import BROKEN_COMMAND, check_characters
from dllm_bench.tasks.file_text import COMPRESSIONS, format_of, opened, read_text, stream_lines
from dllm_bench.tasks.values import column_name, is_blank

Columns = tuple[tuple[str, ...], ...]  # each needed column, with the names that it may have
JSON_LINES = (".jsonl", ".ndjson")
FORMATS = (*JSON_LINES, ".json", ".csv", ".tsv", ".txt", ".parquet")
SUFFIXES = (*FORMATS, *(format + compression for compression in COMPRESSIONS for format in FORMATS))
DELIMITERS = ",\t;|"
HEADER_WITHIN = 30  # lines
NOT_BLANK = re.compile(r"\S")
JSON_START = re.compile(r'\s*(?:\{\s*["}]|\[\s*[{\]])')


@dataclass(frozen=True)
class Record:
    where: str  # for error messages
    values: Row
    revision: str | None = None  # the hub commit that it came from


@contextmanager
def errors_at(where: str) -> Iterator[None]:
    """Turns a row's ValueError into an error that names its place."""
    try:
        yield
    except ValueError as error:
        raise DataError(f"{where}: {error}.") from None


def numbered(rows: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    return ((f"row {number}", row) for number, row in enumerate(rows, 1))


def any_of(names: tuple[str, ...]) -> str:
    if len(names) > 3:
        names = (*names[:3], "the like")
    return " or ".join(names)


def read_file(
    path: Path, columns: Columns, encoding: str | None = None, keeps_spaces: bool = False
) -> list[Record]:
    """`keeps_spaces` leaves the cells of a table unstripped, as a program's indentation needs."""
    suffix = format_of(path)
    if suffix not in FORMATS:
        raise DataError(f"Cannot read {path}: save it as JSON Lines, JSON, CSV, TSV or Parquet.")
    if suffix == ".parquet":
        return to_records(str(path), parquet_rows(path), columns)
    try:
        return text_records(path, suffix, read_text(path, encoding), columns, keeps_spaces)
    except DataError as error:
        if encoding:  # a wrong encoding can cause any of these errors
            raise DataError(f"{error} The file was read with task.encoding={encoding}.") from None
        raise


def text_records(
    path: Path, suffix: str, text: str, columns: Columns, keeps_spaces: bool
) -> list[Record]:
    if "json" in suffix or (suffix == ".txt" and JSON_START.match(text)):
        return to_records(str(path), json_rows(path, io.StringIO(text), columns), columns)
    if suffix == ".txt" and not is_table(path, text, columns):
        lines = enumerate(text.split("\n"), 1)
        prompts = ((f"line {number}", {columns[0][0]: line.strip()}) for number, line in lines)
        return to_records(str(path), prompts, columns[:1])
    return to_records(str(path), table_rows(path, text, columns, keeps_spaces), columns)


def stream_file(path: Path, columns: Columns) -> Iterator[Record]:
    """JSON Lines is read a line at a time, so its size does not matter; other formats whole."""
    if format_of(path) in JSON_LINES:
        yield from checked_records(str(path), json_rows(path, stream_lines(path), columns), columns)
    else:
        yield from read_file(path, columns)


def to_records(source: str, rows: Iterable[tuple[str, Any]], columns: Columns) -> list[Record]:
    records = list(checked_records(source, rows, columns))
    if not records:
        raise DataError(f"{source} holds no rows.")
    return records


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
                raise DataError(f"{where}: no value for {any_of(names)} (it has {filled}).")
        with errors_at(where):
            check_characters([values.get(name) for names in columns for name in names])
        yield Record(where, values)


def values_in(text: str, first_number: int) -> Iterator[tuple[str, Any]]:
    """Each JSON value of a text, with its line. An error's `lineno` is that of the file."""
    decoder = json.JSONDecoder(strict=False)  # people leave raw tabs and line breaks in strings
    position = 0
    line = first_number
    while True:
        value_start = NOT_BLANK.search(text, position)
        if value_start is None:
            return
        start = value_start.start()
        line += text.count("\n", position, start)
        try:
            value, position = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            error.lineno = first_number + error.lineno - 1 if text[start] == "[" else line
            raise
        yield f"line {line}", value
        line += text.count("\n", start, position)


def json_values(path: Path, lines: Iterator[str]) -> Iterator[tuple[str, Any]]:
    """Reads a line at a time, and the rest at once as soon as a value spans several lines."""
    for number, line in enumerate(lines, 1):
        try:
            values = list(values_in(line, number))
        except json.JSONDecodeError:
            break
        yield from values
    else:
        return
    try:
        yield from values_in(line + "".join(lines), number)
    except json.JSONDecodeError as error:
        message = f"{path}, line {error.lineno}: not valid JSON ({error.msg})."
        if "escape" in error.msg:
            message += " In JSON, each backslash of LaTeX is written twice."
        raise DataError(message) from None


def json_rows(path: Path, lines: Iterator[str], columns: Columns) -> Iterator[tuple[str, Any]]:
    """Read a JSON list, an object that wraps one list, or a sequence of objects."""
    values = json_values(path, lines)
    first = list(islice(values, 2))
    # In JSON Lines an object with a prompt is a row, even one that lacks its answer.
    needed = columns[:1] if format_of(path) in JSON_LINES else columns
    if len(first) == 1 and not is_row(first[0][1], needed):
        rows = wrapped_rows(first[0][1])
        if rows is not None:
            first = list(numbered(rows))
    yield from first
    yield from values


def is_list_of_objects(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def wrapped_rows(value: Any) -> list[Any] | None:
    """The value itself if it is a list, or else the only list of objects in it."""
    if isinstance(value, list):
        return value
    if not isinstance(value, dict):
        return None
    tables = list(filter(is_list_of_objects, value.values()))
    return tables[0] if len(tables) == 1 else None


def is_row(value: Any, columns: Columns) -> bool:
    """Whether an object is an item itself, and not the wrapping of a list of items."""
    if not (columns and isinstance(value, dict)):
        return False
    fields = {
        column_name(name)
        for name, cell in value.items()
        if not is_list_of_objects(cell) or is_turn(cell[0])
    }
    return all(fields & set(names) for names in columns)


def is_table(path: Path, text: str, columns: Columns) -> bool:
    """Whether a text file is a table, and not a prompt a line."""
    lines = [line for line in text.split("\n") if line.strip()]
    if all("\t" in line.strip() for line in lines):
        return True
    try:
        index, delimiter = find_header(path, lines, columns[:1])
    except DataError:
        return False
    # A sentence can hold a column's name between two commas.
    cells = lines[index].split(delimiter)
    is_sentence = len(cells) > 1 and cells[-1].rstrip().endswith((".", "?", "!"))
    return not is_sentence


def find_header(path: Path, lines: list[str], columns: Columns) -> tuple[int, str]:
    """The first line that names every needed column, and its delimiter."""
    for index, line in enumerate(lines[:HEADER_WITHIN]):
        # The delimiter that gives most cells first: a one-column file fits them all.
        for delimiter in sorted(DELIMITERS, key=line.count, reverse=True):
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if all({*map(column_name, cells)} & {*names} for names in columns):
                return index, delimiter
    needed = "; ".join(map(any_of, columns))
    first = next((line.strip() for line in lines if line.strip()), "")
    raise DataError(
        f"{path} has no header line with the columns {needed}. It begins {first!r:.80}."
    )


def table_rows(
    path: Path, text: str, columns: Columns, keeps_spaces: bool
) -> Iterator[tuple[str, Row]]:
    """Read a CSV or TSV file. Every value stays text, so that leading zeros survive."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    lines = io.StringIO(text).readlines()
    skipped, delimiter = find_header(path, lines, columns)
    reader = csv.reader(lines[skipped:], delimiter=delimiter, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        header = [column_name(cell) for cell in next(reader)]
        repeated = [name for name in header if name and header.count(name) > 1]
        if repeated:
            raise DataError(f"{path}, line {line}: two columns are named {repeated[0]}.")
        line = skipped + reader.line_num + 1
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise DataError(
                    f"{path}, line {line}: {len(cells)} cells under {len(header)} columns. "
                    f"Put quotes around a value that holds {delimiter!r}."
                )
            if [column_name(cell) for cell in cells] != header:  # joined files repeat the header
                named = zip(header, cells if keeps_spaces else map(stripped, cells), strict=False)
                yield f"line {line}", {name: cell for name, cell in named if name}
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"{path}, line {line}: a quote is out of place ({error}).") from None


def stripped(cell: str) -> str:
    """Strip spaces, but keep a control character left by broken LaTeX, so it is reported."""
    return cell if BROKEN_COMMAND.match(cell) else cell.strip()


def parquet_rows(path: Path) -> Iterator[tuple[str, Row]]:
    from pyarrow import ArrowException, BufferReader, parquet

    try:
        with opened(path) as file:
            rows = parquet.read_table(BufferReader(file.read())).to_pylist()
    except (ArrowException, OSError) as error:
        raise DataError(f"Cannot read {path} as Parquet: {first_line(error)}") from None
    return numbered(rows)
