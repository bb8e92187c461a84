"""Grades pass@1: a program is right if its tests assert something and run to their end."""

import os
import re
from dataclasses import dataclass

from dllm_bench.graders.assertions import calling_check, has_uncalled_check
from dllm_bench.graders.base import Grader, Row, Verdict
from dllm_bench.graders.code_extraction import extract_program
from dllm_bench.graders.sandbox import Sandbox, sandbox_name

MAX_CONCURRENCY = 16


@dataclass(frozen=True)
class CodeVerdict(Verdict):
    sandbox: str = "none"  # or "bubblewrap" or "landlock"


class CodeGrader(Grader):
    version = 3

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox

    @property
    def concurrency(self) -> int:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return min(cores or 1, MAX_CONCURRENCY)

    def check(self) -> None:
        self.sandbox.check()

    def verdict(self, before: list[str], program: str | None, tests: list[str]) -> Verdict:
        sandbox = sandbox_name() or "none"
        if program is None:
            return CodeVerdict(False, None, sandbox=sandbox)
        failure = self.sandbox.run([*before, program], tests)
        return CodeVerdict(failure is None, program, detail=failure or "", sandbox=sandbox)


def runnable(signature: str) -> str:
    """A prompt's unfinished function runs first, for imports and helpers that an answer omits."""
    if signature.rstrip().endswith(":"):
        return signature.rstrip() + " ..."
    return signature


def humaneval_tests(row: Row) -> list[str]:
    return calling_check([row["test"]], row["entry_point"])


def mbpp_tests(row: Row) -> list[str]:
    # The set-up code comes after the answer: it may use the answer's classes.
    tests = [row["test_setup_code"], *row["test_list"]]
    if row.get("entry_point") and has_uncalled_check(tests):
        return calling_check(tests, row["entry_point"])
    return tests


class HumanEvalGrader(CodeGrader):
    name = "humaneval"

    def grade(self, row: Row, response: str) -> Verdict:
        program = extract_program(response, [row["entry_point"]], signature=row["prompt"])
        return self.verdict([runnable(row["prompt"])], program, humaneval_tests(row))


class MbppGrader(CodeGrader):
    """A user's row may also have HumanEval's `entry_point`, and its prompt as a `signature`."""

    name = "mbpp"

    def grade(self, row: Row, response: str) -> Verdict:
        signature = row.get("signature", "")
        tested = set(re.findall(r"(\w+) *\(", "\n".join(row["test_list"])))
        if signature:
            tested = {row["entry_point"]}
        elif row.get("entry_point"):
            tested.add(row["entry_point"])
        program = extract_program(response, tested, signature)
        before = [*row.get("test_imports", []), runnable(signature)]
        return self.verdict(before, program, mbpp_tests(row))
