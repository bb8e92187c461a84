"""Grades Countdown by its rules: every number once, + - * / only, exact arithmetic."""

import re
from collections import Counter
from fractions import Fraction

from dllm_bench.graders.arithmetic import STATEMENT, evaluate, plain_arithmetic
from dllm_bench.graders.base import UNPARSED, Grader, Row, Verdict
from dllm_bench.graders.markup import marked_answer, without_thinking

TAIL = 5000  # characters of an answer that are read
HAS_OPERATION = re.compile(r"[\d)] *[-+*/^]+[ (-]*\d")
CONNECTIVES = {"first", "then", "next", "finally", "and", "so"}


def statements(plain: str) -> list[str]:
    """The equations and expressions that hold an operation."""
    return [each.strip(" =") for each in STATEMENT.findall(plain) if HAS_OPERATION.search(each)]


def reaches(steps: list[str], numbers: list[int], target: int) -> bool:
    """Whether each step is true and spends only numbers at hand, leaving just the target."""
    # By magnitude, since a sign may be changed freely.
    at_hand = Counter(abs(Fraction(each)) for each in numbers)
    result = None
    for step in steps:
        sides = [side for text in step.split("=") if (side := evaluate(text))]
        if len(sides) != step.count("=") + 1 or len({side.value for side in sides}) != 1:
            return False
        spent = Counter(max(sides, key=lambda side: len(side.operands)).operands)
        if not spent <= at_hand:
            return False
        result = sides[0].value
        at_hand = at_hand - spent + Counter([abs(result)])
    return result == target and at_hand.total() == 1


class CountdownGrader(Grader):
    name = "countdown"

    def grade(self, row: Row, response: str) -> Verdict:
        text = without_thinking(response)
        marked = marked_answer(text)
        plain = plain_arithmetic((marked or text)[-TAIL:])
        steps = statements(plain)
        if not steps:
            return Verdict(False, marked[:200]) if marked else UNPARSED
        readings = [steps, steps[-1:]]
        if not set(re.findall(r"[a-z]+", plain.lower())) <= CONNECTIVES:
            # Prose may try other ways first; its answer is the steps that it ends with.
            readings = [steps[-count:] for count in range(max(1, len(row["numbers"]) - 1), 0, -1)]
        for reading in readings:
            if reaches(reading, row["numbers"], row["target"]):
                return Verdict(True, ", ".join(reading))
        return Verdict(False, ", ".join(readings[0])[-200:])
