"""Writes tables as CSV, Markdown and LaTeX files."""

from pathlib import Path

import pandas as pd

from dllm_bench.report.tables.markup import Table, to_latex, to_markdown
from dllm_bench.store.files import write_file

FORMULA_STARTS = ("=", "+", "-", "@")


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
    labels = [f"tab:{stem.name}"]
    labels += [f"tab:{stem.name}-{number}" for number in range(2, len(shown) + 1)]
    preamble = "% Needs \\usepackage{booktabs,graphicx}\n"
    write_file(Path(f"{stem}.md"), "\n".join(map(to_markdown, shown)))
    write_file(Path(f"{stem}.tex"), preamble + "\n".join(map(to_latex, shown, labels)))
    write_file(Path(f"{stem}.csv"), csv_text(frame))
