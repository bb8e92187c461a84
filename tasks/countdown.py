"""Countdown, generated or read from Dream's or d1's files."""

from random import Random
from typing import Any

from pydantic import Field

from dllm_bench.errors import ConfigError
from dllm_bench.graders.base import Grader, Row
from dllm_bench.graders.countdown import CountdownGrader
from dllm_bench.tasks.files import Record
from dllm_bench.tasks.generated import MAX_FAILED_DRAWS, GeneratedTask
from dllm_bench.tasks.values import by_column_name, first_of, integer, integers


class Countdown(GeneratedTask):
    required_columns = (("numbers", "nums", "input"), ("target", "output"))

    count: int = Field(3, ge=2, le=6)
    largest_number: int = Field(99, ge=2)
    largest_target: int = Field(100, ge=2)

    def make_grader(self) -> Grader:
        return CountdownGrader()

    def normalise(self, row: Row) -> Row:
        row = by_column_name(row)
        numbers = integers(first_of(row, "numbers", "nums", "input"))
        stated = first_of(row, "target", "output")
        if "=" in str(stated):  # Dream's: the input ends with the target, the output is a solution
            return {"numbers": numbers[:-1], "target": numbers[-1], "solution": stated}
        solution = {"solution": row["solution"]} if row.get("solution") else {}
        return {"numbers": numbers, "target": integer(stated), **solution}

    def file_names(self, split: str) -> list[str]:
        return [split, f"cd{self.count}_{split}"]

    def is_dream_file(self, records: list[Record]) -> bool:
        return "=" in str(records[0].values.get("output"))

    def draw(self, random: Random) -> Row:
        for _ in range(MAX_FAILED_DRAWS):
            numbers = [random.randint(1, self.largest_number) for _ in range(self.count)]
            value, *others = random.sample(numbers, self.count)
            steps = []
            for other in others:
                low, high = sorted([value, other])
                results = {"+": high + low, "*": high * low}
                if high > low:
                    results["-"] = high - low
                if high % low == 0:
                    results["/"] = high // low
                sign, value = random.choice(list(results.items()))
                steps.append(f"{high} {sign} {low} = {value}")
            if value <= self.largest_target:
                return {"numbers": numbers, "target": value, "solution": ", ".join(steps)}
        raise ConfigError(f"Almost no puzzle fits task.largest_target={self.largest_target}.")

    def essence(self, row: Row) -> Any:
        return sorted(row["numbers"]), row["target"]

    def worked_answer(self, row: Row, random: Random) -> str:
        return "First " + row["solution"].replace(", ", ",\nthen ") + "."
