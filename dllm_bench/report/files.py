"""Reads and writes the report's files."""

import json
from pathlib import Path
from typing import TypeVar

import pandas as pd

from dllm_bench.errors import StorageError, first_line
from dllm_bench.options import Options
from dllm_bench.report.markup import Table, to_latex, to_markdown
from dllm_bench.store.jsonl import replace_file

FORMULA_STARTS = ("=", "+", "-", "@")
Stored = TypeVar("Stored", bound=Options)


def read_versioned(path: Path, cls: type[Stored], made_by: str = "reproduce") -> Stored:
    """Reads a file that a command wrote, if it has the class's own `format_version`."""
    known = cls.model_fields["format_version"].default
    try:
        content = json.loads(path.read_bytes())
        if (version := content["format_version"]) != known:
            raise StorageError(f"{path} has format version {version}; this release reads {known}.")
        return cls(**content)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise StorageError(
            f"{path} is damaged ({first_line(error)}). Repeat the `{made_by}` command that made it."
        ) from None


def write_file(path: Path, content: str | bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(
            path, content.encode(errors="replace") if isinstance(content, str) else content
        )
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror}.") from None


def escape_formula(value: object) -> object:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe precedes it."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(FORMULA_STARTS)
    return f"'{value}" if is_formula else value


def csv_text(frame: pd.DataFrame) -> str:
    texts = frame.select_dtypes(exclude=["number", "bool"])
    guarded = frame.assign(
        **{str(name): column.map(escape_formula) for name, column in texts.items()}
    )
    return guarded.rename(columns=lambda name: str(escape_formula(name))).to_csv(index=False)


def write_tables(stem: Path, shown: list[Table], frame: pd.DataFrame) -> None:
    labels = [f"tab:{stem.name}-{at + 1}" if at else f"tab:{stem.name}" for at in range(len(shown))]
    preamble = "% Needs \\usepackage{booktabs,graphicx}\n"
    write_file(Path(f"{stem}.md"), "\n".join(map(to_markdown, shown)))
    write_file(Path(f"{stem}.tex"), preamble + "\n".join(map(to_latex, shown, labels)))
    write_file(Path(f"{stem}.csv"), csv_text(frame))
