"""4x4 Sudoku, generated or read from Dream's or d1's files."""

import re
from functools import cache
from itertools import permutations
from random import Random
from typing import Any

from pydantic import Field

from dllm_bench.graders.base import Grader, Row
from dllm_bench.graders.sudoku import SudokuGrader
from dllm_bench.tasks.files import Record
from dllm_bench.tasks.generated import GeneratedTask
from dllm_bench.tasks.values import by_column_name, first_of


@cache
def all_grids() -> list[str]:
    """The 288 valid grids."""
    lines = ["".join(digits) for digits in permutations("1234")]
    bands = [top + bottom for top in lines for bottom in lines if len({*top[:2], *bottom[:2]}) == 4]
    grids = (upper + lower for upper in bands for lower in bands)
    return [grid for grid in grids if all(len(set(grid[column::4])) == 4 for column in range(4))]


def lines_of(cells: str) -> list[str]:
    return [cells[start : start + 4] for start in range(0, len(cells), 4)]


def solutions(puzzle: str) -> list[str]:
    return re.findall(f"(?m)^{puzzle.replace('0', '.')}$", "\n".join(all_grids()))


def cells_of(value: Any) -> str:
    cells = re.sub(r"[\s,|\[\]']", "", str(value)).replace(".", "0").replace("_", "0")
    if not re.fullmatch(r"[0-4]{16}", cells):
        hint = "; were leading zeros lost?" if cells.isdigit() and len(cells) < 16 else ""
        raise ValueError(f"{value!r:.60} should be 16 digits from 0 to 4{hint}")
    return cells


class Sudoku(GeneratedTask):
    required_columns = (("puzzle", "input"),)
    other_columns = frozenset({"output"})

    clues: int = Field(10, ge=4, le=15)
    one_solution: bool = True

    def make_grader(self) -> Grader:
        return SudokuGrader()

    def normalise(self, row: Row) -> Row:
        row = by_column_name(row)
        puzzle = cells_of(first_of(row, "puzzle", "input"))
        valid = solutions(puzzle)
        if not valid:
            raise ValueError(f"the puzzle {puzzle} has no solution")
        stated = row.get("solution") or row.get("output")
        return {"puzzle": puzzle, "solution": cells_of(stated) if stated else valid[0]}

    def file_names(self, split: str) -> list[str]:
        return [split, f"sudoku_4x4_{self.clues}"]

    def is_dream_file(self, records: list[Record]) -> bool:
        return records[0].values.keys() == {"input", "output"}

    def draw(self, random: Random) -> Row:
        while True:
            solution = random.choice(all_grids())
            shown = random.sample(range(16), self.clues)
            puzzle = "".join(cell if index in shown else "0" for index, cell in enumerate(solution))
            if not self.one_solution or len(solutions(puzzle)) == 1:
                return {"puzzle": puzzle, "solution": solution}

    def essence(self, row: Row) -> Any:
        return row["puzzle"]

    def worked_answer(self, row: Row, random: Random) -> str:
        return ",\n".join(lines_of(row["solution"])) + "."

    def fields(self, row: Row) -> Row:
        grid = "\n".join(lines_of(row["puzzle"]))
        solved = "\n".join(lines_of(row["solution"]))
        return {**row, "grid": grid, "solved_grid": solved}
