"""Running totals: the tiny models' reasoning task.

Each step of a worked answer freely takes a short or a long wording, so where a token belongs
depends on earlier choices. That is what makes committing many tokens at once risky.
"""

from random import Random
from string import ascii_lowercase
from typing import Any, Self

from pydantic import Field, model_validator

from dllm_bench.graders.base import Grader, Row
from dllm_bench.graders.running_totals import RunningTotalsGrader
from dllm_bench.tasks.generated import GeneratedTask
from dllm_bench.tasks.values import first_of, integer, integers

LARGEST_TOTAL = 20
LARGEST_CHANGE = 9
WORDINGS = ("{label}: {change:+d} makes {total}.", "{label}: then {change:+d} gives {total}.")


class RunningTotals(GeneratedTask):
    required_columns = (("start",), ("changes",))

    min_steps: int = Field(7, ge=1, le=len(ascii_lowercase))
    max_steps: int = Field(8, ge=1, le=len(ascii_lowercase))

    @model_validator(mode="after")
    def _check_step_range(self) -> Self:
        if self.min_steps > self.max_steps:
            raise ValueError("min_steps is above max_steps")
        return self

    def make_grader(self) -> Grader:
        return RunningTotalsGrader()

    def normalise(self, row: Row) -> Row:
        changes = integers(first_of(row, "changes"))
        if len(changes) > len(ascii_lowercase):
            raise ValueError(f"it has {len(changes)} changes, and steps are labelled a to z")
        return {"start": integer(first_of(row, "start")), "changes": changes}

    def draw(self, random: Random) -> Row:
        start = random.randint(0, LARGEST_TOTAL)
        total = start
        changes = []
        for _ in range(random.randint(self.min_steps, self.max_steps)):
            low = max(-LARGEST_CHANGE, -total)
            high = min(LARGEST_CHANGE, LARGEST_TOTAL - total)
            changes.append(random.choice([change for change in range(low, high + 1) if change]))
            total += changes[-1]
        return {"start": start, "changes": changes}

    def essence(self, row: Row) -> Any:
        return row["start"], row["changes"]

    def worked_answer(self, row: Row, random: Random) -> str:
        lines = []
        total = row["start"]
        for label, change in zip(ascii_lowercase, row["changes"], strict=False):
            total += change
            lines.append(random.choice(WORDINGS).format(label=label, change=change, total=total))
        return "\n".join([*lines, f"Total: {total}."])

    def fields(self, row: Row) -> Row:
        steps = zip(ascii_lowercase, row["changes"], strict=False)
        return {
            **row,
            "steps": "\n".join(f"{label} {change:+d}" for label, change in steps),
            "solution": self.worked_answer(row, Random(0)),
        }
