"""A table of plain text, written as Markdown or LaTeX. Whatever a cell holds stays text."""

import re
import unicodedata
from dataclasses import dataclass, field
from itertools import groupby
from typing import Self

from dllm_bench.metrics.behind import CellItems
from dllm_bench.metrics.intervals import Estimate

Lines = list[str]  # the lines of one cell
# Only what plain pdfLaTeX prints with no further package. Any other sign is given by its number.
LATEX_SIGNS = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"${sign}$" for sign in "<>|"},
    **{sign: rf"\texttt{{\char{ord(sign)}}}" for sign in '\\~^"'},
    "‡": r"\ddag{}",
    "§": r"\S{}",
    "¶": r"\P{}",
    **{"`": r"\texttt{\char18}", "†": r"\dag{}", "−": "$-$", "×": r"$\times$", "α": r"$\alpha$"},
}
# An underscore inside a word is never emphasis.
MARKDOWN_SIGNS = re.compile(r"[\\`*|~$]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[:]|^[-+#=](?= )")
KEPT_CONTROLS = "\n\u200c\u200d"  # the two joiners are part of Persian words and of emoji
ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}

MAX_COLUMNS_IN_ONE_COLUMN = 4  # a wider table spans both columns of a page


class Marked(str):
    """A cell's line that LaTeX and HTML set off, and that is plain text everywhere else."""

    is_best: bool  # its first word, which is the number, is set in bold
    items: CellItems | None  # in HTML it links to these

    @classmethod
    def of(cls, text: str, is_best: bool = False, items: CellItems | None = None) -> Self:
        marked = cls(text)
        marked.is_best = is_best
        marked.items = items
        return marked


@dataclass(frozen=True)
class Column:
    heading: str
    group: str = ""
    is_text: bool = False


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[Column]
    sections: list[list[list[Lines]]]  # a section is a list of rows, and a row a list of cells
    notes: list[str] = field(default_factory=list)
    has_prose: bool = False  # whether the last column holds long text, which must wrap
    protocol: str = ""  # how the numbers were measured; LaTeX puts it in the caption

    @property
    def all_notes(self) -> list[str]:
        return [*filter(None, [self.protocol]), *self.notes]

    @property
    def lines(self) -> list[str]:
        return [line for rows in self.sections for row in rows for cell in row for line in cell]

    @property
    def groups(self) -> list[tuple[str, int]]:
        """The group headings above the columns, each with its span. Empty if there are none."""
        spans = [
            (name, len([*members])) for name, members in groupby(c.group for c in self.columns)
        ]
        return spans if any(name for name, _ in spans) else []


def visible(text: str) -> str:
    """Spells out the characters that a terminal would obey or hide. Line feeds are kept."""

    def is_plain(char: str) -> bool:
        return char in KEPT_CONTROLS or unicodedata.category(char) not in (
            "Cc",
            "Cf",
            "Cs",
            "Zl",
            "Zp",
        )

    return "".join(char if is_plain(char) else ascii(char)[1:-1] for char in text)


def estimate_text(estimate: Estimate, style: str) -> str:
    interval = "" if estimate.low is None else f" [{estimate.low:{style}}, {estimate.high:{style}}]"
    return format(estimate.value, style) + interval


def is_best(line: str) -> bool:
    return isinstance(line, Marked) and line.is_best


def markdown_text(text: str) -> str:
    escaped = MARKDOWN_SIGNS.sub(lambda sign: f"\\{sign[0]}", visible(text.expandtabs(4)))
    return "<br>".join(escaped.translate(str.maketrans(ENTITIES)).splitlines())


def to_markdown(table: Table) -> str:
    def line(cells: list[Lines]) -> str:
        return f"| {' | '.join('<br>'.join(map(markdown_text, cell)) for cell in cells)} |"

    lines = [
        f"## {markdown_text(table.title)}",
        "",
        line([[*filter(None, (column.group, column.heading))] for column in table.columns]),
        f"|{'|'.join(':--' if column.is_text else '--:' for column in table.columns)}|",
        *(line(row) for section in table.sections for row in section),
        "",
        *(f"- {markdown_text(note)}" for note in table.all_notes),
    ]
    return "\n".join(lines).rstrip() + "\n"


def latex_text(text: str) -> str:
    def encoded(char: str) -> str:
        is_plain = char.isascii() and char.isprintable()
        return LATEX_SIGNS.get(char) or (char if is_plain else f"[U+{ord(char):04X}]")

    return "".join(map(encoded, " ".join(text.split())))


def latex_line(line: str) -> str:
    number, space, rest = latex_text(line).partition(" ")
    if isinstance(line, Marked):  # it holds numbers, in which a hyphen is a minus sign
        number, rest = (part.replace("-", "$-$") for part in (number, rest))
    return (rf"\textbf{{{number}}}" if is_best(line) else number) + space + rest


def latex_caption(text: str, label: str) -> str:
    caption = rf"\caption{{{latex_text(text)}}}"
    label = re.sub(r"[^A-Za-z0-9:_.-]", "-", label)
    return rf"{caption}\label{{{label}}}" if label else caption


def latex_figure(file: str, caption: str, label: str, is_wide: bool) -> str:
    """A float that needs the package graphicx."""
    kind = "figure*" if is_wide else "figure"
    lines = [
        r"% Needs \usepackage{graphicx}",
        rf"\begin{{{kind}}}[tp]\centering",
        rf"\includegraphics[width=\linewidth,height=0.8\textheight,keepaspectratio]{{{file}}}",
        latex_caption(caption, label),
        rf"\end{{{kind}}}",
    ]
    return "\n".join(lines) + "\n"


def to_latex(table: Table, label: str = "") -> str:
    """A float that needs the packages booktabs and graphicx."""
    is_wide = table.has_prose or len(table.columns) > MAX_COLUMNS_IN_ONE_COLUMN
    kind = "table*" if is_wide else "table"
    caption = f"{table.title}. {table.protocol}"
    if any(map(is_best, table.lines)):
        caption += " The best value is in bold."
    sides = ["l" if column.is_text else "r" for column in table.columns]
    layout = "".join(sides[:-1]) + (r"p{0.7\linewidth}" if table.has_prose else sides[-1])

    def line(cells: list[Lines]) -> str:
        texts = [r"\\{}".join(map(latex_line, cell)) for cell in cells]
        # Braces keep a leading [ or * from being read as an option of the line break before it.
        boxes = [
            rf"\begin{{tabular}}[t]{{@{{}}{side}@{{}}}}{{}}{text}\end{{tabular}}"
            if len(cell) > 1
            else f"{{{text}}}"
            for cell, text, side in zip(cells, texts, sides, strict=True)
        ]
        return " & ".join(boxes) + r" \\"

    spans = [rf"\multicolumn{{{span}}}{{c}}{{{latex_text(name)}}}" for name, span in table.groups]
    lines = [
        rf"\begin{{{kind}}}[tp]\centering\small",
        latex_caption(caption, label),
        rf"\smallskip\sbox0{{\begin{{tabular}}{{{layout}}}\toprule",
        *([" & ".join(spans) + r" \\"] if spans else []),
        line([[column.heading] for column in table.columns]),
        *(text for section in table.sections for text in (r"\midrule", *map(line, section))),
        r"\bottomrule\end{tabular}}",
        r"\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi",
        r"\ifdim\dimexpr\ht0+\dp0>0.7\textheight\sbox0{\resizebox*{!}{0.7\textheight}{\usebox0}}\fi",
        r"\usebox0\par\smallskip\raggedright\scriptsize",
        *(rf"{latex_text(note)}\par" for note in table.notes),
        rf"\end{{{kind}}}",
    ]
    return "\n".join(lines) + "\n"


def latex_document(files: list[str]) -> str:
    """A whole document that shows the tables in these files."""
    inputs = "".join(f"\\input{{{file}}}\\clearpage\n" for file in files)
    return (
        "\\documentclass[twocolumn]{article}\n\\usepackage[margin=2cm]{geometry}\n"
        f"\\usepackage{{booktabs,graphicx}}\n\\begin{{document}}\n{inputs}\\end{{document}}\n"
    )
