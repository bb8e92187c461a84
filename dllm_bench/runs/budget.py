"""The time that `hours=` gives a command."""

import math
from time import monotonic

MARGIN = 1.5  # on the budget that is advised
MOST_KEPT_BACK = 0.15  # of the budget
REPORT_SECONDS = 10  # what the smallest report takes, with its figures


class OutOfTime(Exception):
    """The budget is spent. It is no fault, so it is not a BenchError."""


class Budget:
    def __init__(self, hours: float | None = None) -> None:
        self.seconds = math.inf if hours is None else 3600 * hours
        self.has_made_progress = False  # whether this command has stored any work
        self._started = monotonic()
        self._kept_seconds = 0.0

    def keep_back(self, seconds: float) -> None:
        """Leaves time for what follows the work, such as writing the report."""
        self._kept_seconds = min(seconds, MOST_KEPT_BACK * self.seconds)

    @property
    def seconds_used(self) -> float:
        return monotonic() - self._started

    @property
    def seconds_left(self) -> float:
        return max(0.0, self.seconds - self._kept_seconds - self.seconds_used)

    def time_up_text(self, next_step_seconds: float) -> str:
        """A command that achieved nothing names the budget with which it would."""
        if self.has_made_progress:
            return "The time is up. The same command continues where this one stopped."
        hours = MARGIN * (self.seconds_used + next_step_seconds) / 3600
        rounded_up = math.ceil(1000 * hours) / 1000
        return f"The time is up before any work was done. To continue, give hours={rounded_up:g}."

    def check(self) -> None:
        if not self.seconds_left:
            raise OutOfTime
