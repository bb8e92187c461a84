"""Grades Countdown by its rules: every number once, + - * / only, exact arithmetic."""

import re
from collections import Counter
from fractions import Fraction

from dllm_bench.graders.arithmetic import STATEMENT, Expression, evaluate, plain_arithmetic
from dllm_bench.graders.base import UNPARSED, Grader, Row, Verdict
from dllm_bench.graders.markup import marked_answer

TAIL = 5000  # characters of an answer that are read
HAS_OPERATION = re.compile(r"[\d)] *[-+*/^]+[ (-]*\d")
MAX_CHECK_STEPS = 8
CHECK = re.compile(r"check|verif|confirm", re.IGNORECASE)
ANSWER_FOLLOWS = re.compile(r"(?:answer|expression|solution) is[\s:;]*(?=[-(\d])")
CONNECTIVES = {"first", "then", "next", "finally", "and", "so"}


def statements(plain: str) -> list[str]:
    """The equations and expressions that hold an operation."""
    return [text.strip(" =") for text in STATEMENT.findall(plain) if HAS_OPERATION.search(text)]


def calculation(step: str) -> Expression | None:
    """Evaluate a step's side with most operands. Returns None for a false or unreadable step."""
    sides = list(filter(None, map(evaluate, step.split("="))))
    if len(sides) != step.count("=") + 1 or len({side.value for side in sides}) != 1:
        return None
    return max(sides, key=lambda side: len(side.operands))


def reaches(steps: list[str], numbers: list[int], target: int) -> bool:
    """Whether each step is true and uses only available numbers, leaving just the target."""
    # Numbers are compared by magnitude, since a solution may negate any of them.
    available = Counter(abs(Fraction(number)) for number in numbers)
    result = None
    for step in steps:
        worked = calculation(step)
        if worked is None:
            return False
        used = Counter(worked.operands)
        if not used <= available:
            return False
        result = worked.value
        available = available - used + Counter([abs(result)])
    return result == target and available.total() == 1


def only_checks(later: list[str], solution: list[str], is_announced: bool) -> bool:
    """Whether the `later` steps are true and go over the solution's own values again.

    A step may use the target as an operand only if the response says that it is checking.
    """
    worked = list(filter(None, map(calculation, solution)))
    values = {abs(value) for step in worked for value in (*step.operands, *step.results)}
    target = abs(worked[-1].value)
    max_operands = sum(len(step.operands) for step in worked)
    known = set(values) if is_announced else values - {target}
    result = target
    for step in map(calculation, later):
        if step is None or len(step.operands) > max_operands or not known >= {*step.operands}:
            return False
        result = abs(step.value)
        known |= {result} - {target}
    return result in values if is_announced else result == target


class CountdownGrader(Grader):
    name = "countdown"
    version = 3

    def grade(self, row: Row, response: str) -> Verdict:
        marked = marked_answer(response)
        plain = plain_arithmetic((marked or response)[-TAIL:])
        steps = statements(plain)
        if not steps:
            return Verdict(False, marked[:200]) if marked else UNPARSED
        is_prose = not set(re.findall(r"[a-z]+", plain.lower())) <= CONNECTIVES
        max_steps = max(1, len(row["numbers"]) - 1)
        # The step that follows "the answer is" belongs to the solution, and is not a check.
        later_steps = len(statements(ANSWER_FOLLOWS.split(plain)[-1])) - 1
        max_checks = min(max(later_steps, 0), MAX_CHECK_STEPS)
        is_announced = CHECK.search(plain) is not None
        for checks in range(max_checks + 1):
            stop = len(steps) - checks
            # Prose may try other ways first; its answer is the steps that it ends with.
            starts = range(max(0, stop - max_steps), stop) if is_prose else (0, stop - 1)
            for start in starts:
                solution = steps[start:stop]
                is_right = reaches(solution, row["numbers"], row["target"])
                if is_right and only_checks(steps[stop:], solution, is_announced):
                    return Verdict(True, ", ".join(solution))
        return Verdict(False, ", ".join(steps[-max_steps:] if is_prose else steps)[-200:])
