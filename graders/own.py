"""A user's own grader, named as MODULE.CLASS."""

import inspect
import math
import traceback
from dataclasses import replace
from functools import cache
from numbers import Real

from dllm_bench.blame import explain
from dllm_bench.errors import BenchError, ConfigError, GradingError, wants_tracebacks
from dllm_bench.graders.base import Grader, Row, Verdict
from dllm_bench.user_code import import_target

LONGEST_EXPECTED = 2000


@cache
def instance_of(cls: type[Grader]) -> Grader:
    """Made once, since a grader may load a model."""
    return cls()


def explain_in(error: BaseException, module: str) -> str:
    """The error with its place in the user's code, and without the frame of ours that caught it."""
    caught = error.__traceback__
    return explain(error.with_traceback(caught.tb_next if caught else None), module)


def own_grader(target: str) -> Grader:
    try:
        found = import_target(target)
        if inspect.isclass(found) and issubclass(found, Grader):
            return instance_of(found)
    except (Exception, SystemExit) as error:  # importing a user's file runs it
        raise ConfigError(
            f"Cannot make task.grader={target}: {explain_in(error, target)}. Name a class as "
            "MODULE.CLASS, and its folder with --config-dir."
        ) from None
    raise ConfigError(f"task.grader={target} is not a subclass of dllm_bench.Grader.")


def run_grader(grader: Grader, row: Row, response: str) -> Verdict:
    """The grader's checked verdict. An error in its code names the file and line."""
    module = type(grader).__module__
    is_ours = module.startswith("dllm_bench.")
    try:
        verdict = grader.grade(row, response)
        # A user's class may use this name for anything. It sets `Verdict.expected` itself.
        expected = grader.expected(row) if is_ours else None
    except (Exception, SystemExit) as error:
        if is_ours and isinstance(error, BenchError):
            raise
        message = f"The grader {grader.name} failed: {explain_in(error, module)}."
        if wants_tracebacks():
            message += "\n" + traceback.format_exc().rstrip()
        raise GradingError(message) from error
    return checked_verdict(verdict, expected)


def checked_verdict(verdict: object, expected: object) -> Verdict:
    """With plain Python values, so that it can be stored whatever library made them."""
    if not isinstance(verdict, Verdict) or verdict.correct not in (True, False, None):
        raise GradingError("A grader must return a Verdict whose `correct` is true, false or None.")
    for name, score in verdict.scores.items():
        if not (isinstance(score, Real) and math.isfinite(score)):
            raise GradingError(f"The grader's score {name}={score!r} is not a finite number.")
    if verdict.expected is not None:
        expected = verdict.expected
    return replace(
        verdict,
        correct=None if verdict.correct is None else bool(verdict.correct),
        extracted=None if verdict.extracted is None else str(verdict.extracted),
        detail=str(verdict.detail),
        expected=None if expected is None else str(expected)[:LONGEST_EXPECTED],
        scores={str(name): float(score) for name, score in verdict.scores.items()},
    )
