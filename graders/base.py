"""A grader turns a response into a verdict. It knows nothing of models or decoders."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar

Row = dict[str, Any]


@dataclass(frozen=True)
class Verdict:
    correct: bool | None  # None if the task has scores but no right answer
    extracted: str | None  # the answer found in the response; None if there was none
    scores: dict[str, float] = field(default_factory=dict)  # further columns of the summary
    detail: str = ""
    expected: str | None = None  # the right answer, for a reader


UNPARSED = Verdict(False, None)


def percent(passed: bool) -> float:
    """Turn a pass or a fail into 100 or 0, so that the score's mean is a percentage."""
    return 100.0 * passed


class Grader(ABC):
    name: str  # by default, that of the class
    version: ClassVar[int] = 1  # raise it when a change can alter a verdict

    def __init_subclass__(cls) -> None:
        if not hasattr(cls, "name"):
            cls.name = cls.__name__

    @abstractmethod
    def grade(self, row: Row, response: str) -> Verdict:
        """`response` has no thinking, and ends before the task's stop strings."""

    def expected(self, row: Row) -> str | None:
        """The right answer, which a report shows beside a wrong one."""
        return None

    @property
    def concurrency(self) -> int:
        """How many threads may call `grade` at once."""
        return 1

    def check(self) -> None:  # noqa: B027
        """Raise, before any decoding, if this machine cannot grade."""

    def missing(self) -> str | None:
        """What the user must supply before grading, such as a key. Decoding need not wait."""
        return None
