"""Grades a 4x4 Sudoku by its rules, so that any valid solution counts."""

import re
from collections.abc import Sequence

from dllm_bench.graders.base import Grader, Row, Verdict
from dllm_bench.graders.markup import marked_answer

ROWS = [range(start, start + 4) for start in (0, 4, 8, 12)]
COLUMNS = [range(start, 16, 4) for start in range(4)]
BOXES = [(start, start + 1, start + 4, start + 5) for start in (0, 2, 8, 10)]
UNITS: list[Sequence[int]] = [*ROWS, *COLUMNS, *BOXES]
DECORATION = re.compile(
    r"(?i:\b(?:row|step)\s?\d\**:)|\bR\d:|\b4 ?[x×] ?4\b"
    r"|(?i:\b(?:r|c|row|col|column)[ _]?\d\b"
    r"(?=[*} ]*(?:[|&│\t]|\\\\)| +\d|(?: +c\w* ?\d){0,3} *\n))"
    r"|\b[A-Da-d]\b(?=[*} ]*[|&│:]| +\d)"
    r"|\\(?:begin|end)\{\w+\}(?:\{[clr| ]+\})?|\\[a-z]+"
    r"|(?m:^ *\d[.)] (?=\D{0,2}\d))"
)
DIGIT_RUN = re.compile(r"\d(?:[\s,;|&\\/\[\](){}'\"*+=:`\u2500-\u257f-]{0,80}+\d)*+")
SHORTEST_ATTEMPT = 12  # fewer digits in a row are prose, not a grid


def solves(puzzle: str, grid: str) -> bool:
    keeps_clues = all(clue in ("0", cell) for clue, cell in zip(puzzle, grid, strict=True))
    is_valid = all({grid[index] for index in unit} == set("1234") for unit in UNITS)
    return keeps_clues and is_valid


def without_numbering(run: str) -> str:
    """A table may number its columns in a first line, and its rows in a first column."""
    lines = [re.sub(r"\D", "", line) for line in re.split(r"\n|\\\\", run)]
    rows = [digits for digits in lines if digits]
    if len(rows) == 5 and rows[0] == "1234":
        rows = rows[1:]
    if [(row[0], len(row)) for row in rows] == [(number, 5) for number in "1234"]:
        rows = [row[1:] for row in rows]
    return "".join(rows)


def candidate_grids(text: str) -> list[str]:
    """The runs of digits that are long enough to be meant as a grid."""
    found = []
    for run in DIGIT_RUN.findall(DECORATION.sub(" ", text)):
        paragraphs = [without_numbering(paragraph) for paragraph in re.split(r"\n\s*\n", run)]
        if any(len(grid) == 16 for grid in paragraphs):
            found += paragraphs
        else:
            found.append("".join(paragraphs))
    return [digits for digits in found if len(digits) >= SHORTEST_ATTEMPT]


def extract_grid(text: str) -> str | None:
    marked = marked_answer(text) or ""
    found = candidate_grids(marked if re.search(r"\d\D*\d\D*\d", marked[:2000]) else text)
    # A grid with blanks is a puzzle: this one repeated, or the next that a base model makes up.
    found = [grid for grid in found if "0" not in grid] or found
    return found[-1][:64] if found else None


class SudokuGrader(Grader):
    name = "sudoku"
    version = 3

    def grade(self, row: Row, response: str) -> Verdict:
        puzzle = row["puzzle"]
        grid = extract_grid(response)
        correct = grid is not None and len(grid) == 16 and solves(puzzle, grid)
        scores = {}
        blanks = [index for index, clue in enumerate(puzzle) if clue == "0"]
        if row.get("solution") and blanks:
            # d1's score, which reads a grid of any length from its start.
            cells = (grid or "").ljust(len(puzzle))
            matched = sum(cells[index] == row["solution"][index] for index in blanks)
            scores["cell_accuracy"] = 100 * matched / len(blanks)
        return Verdict(correct, grid, scores)

    def expected(self, row: Row) -> str | None:
        return row.get("solution")
