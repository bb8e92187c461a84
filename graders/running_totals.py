"""Grades running totals: each step's labelled line must end in the right total."""

import re
from itertools import accumulate
from string import ascii_lowercase

from dllm_bench.graders.base import UNPARSED, Grader, Row, Verdict
from dllm_bench.graders.markup import answer_tag

LABELLED_LINE = re.compile(r"^[-*# ]*+([a-z]|total)\**[:)](.*)$", re.IGNORECASE | re.MULTILINE)


def right_totals(row: Row) -> list[str]:
    return [str(value) for value in accumulate(row["changes"], initial=row["start"])][1:]


class RunningTotalsGrader(Grader):
    name = "running_totals"
    version = 2

    def grade(self, row: Row, response: str) -> Verdict:
        totals = right_totals(row)
        expected = list(zip(ascii_lowercase, totals, strict=False))
        stated = []
        for label, line in LABELLED_LINE.findall(answer_tag(response) or response):
            numbers = re.findall(r"[-+]?\d+", line)
            if numbers:
                stated.append((label.lower(), numbers[-1].removeprefix("+")))
        if not stated:
            return UNPARSED
        correct = stated in (expected, [*expected, ("total", totals[-1])])
        return Verdict(correct, " ".join(total for _, total in stated)[:200])

    def expected(self, row: Row) -> str:
        return " ".join(right_totals(row))
