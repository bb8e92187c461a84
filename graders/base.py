"""A grader turns a response into a verdict. It knows nothing of models or decoders."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar

Row = dict[str, Any]


@dataclass(frozen=True)
class Verdict:
    correct: bool | None  # None where there is no right answer, only scores
    extracted: str | None  # what was taken for the answer; None if nothing could be
    scores: dict[str, float] = field(default_factory=dict)  # further columns of the summary
    detail: str = ""


UNPARSED = Verdict(False, None)


def percent(passed: bool) -> float:
    """A yes or no as a score whose mean is a percentage."""
    return 100.0 * passed


class Grader(ABC):
    name: str
    version: ClassVar[int] = 1  # raise it when a change can alter a verdict

    @abstractmethod
    def grade(self, row: Row, response: str) -> Verdict: ...

    @property
    def concurrency(self) -> int:
        """How many threads may call `grade` at once."""
        return 1

    def check(self) -> None:  # noqa: B027
        """Raise, before any decoding, if this machine cannot grade."""

    def missing(self) -> str | None:
        """What must be supplied before grading, if that can wait until the answers are stored."""
        return None
