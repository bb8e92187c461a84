"""Waits as long as a judge's service asks, for all the threads that call it."""

import re
from contextvars import ContextVar
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from threading import Event, Lock
from time import monotonic
from typing import TYPE_CHECKING

from dllm_bench.errors import GradingError

if TYPE_CHECKING:
    from httpx2 import Response

LONGEST_WAIT = 900  # seconds; a service that asks for more has a quota that is used up
LONGEST_BACKOFF = 60
SECONDS = r"(\d+(?:\.\d+)?)"
# Gemini asks for a few seconds even when the day's quota is gone. Only the quota's name tells.
SPENT_QUOTA = re.compile(r"(?i)per[ _-]?day|daily|insufficient_quota")
RETRY_DELAY = re.compile(rf'"retryDelay"\s*:\s*"{SECONDS}s"')
# A thread sets this to an event of its own, so that its waits can be ended from outside.
STOP: ContextVar[Event] = ContextVar("STOP")


class PostponedError(GradingError):
    """The service takes no more calls for now. Nothing has failed, and the story can wait."""


def sleep(seconds: float) -> None:
    if STOP.get(Event()).wait(seconds):
        raise PostponedError("The command ended before the judge had time for them.")


def seconds_until(http_date: str) -> float | None:
    try:
        moment = parsedate_to_datetime(http_date)
    except ValueError:
        return None
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC)).total_seconds()


def asked_delay(response: "Response") -> float | None:
    """The seconds that a reply asks to wait, in its headers or in Gemini's `retryDelay`."""
    delays = []
    retry_after = response.headers.get("retry-after", "")
    is_number = re.fullmatch(SECONDS, retry_after)
    delays.append(float(retry_after) if is_number else seconds_until(retry_after))
    milliseconds = response.headers.get("retry-after-ms", "")
    if re.fullmatch(SECONDS, milliseconds):
        delays.append(float(milliseconds) / 1000)
    in_body = RETRY_DELAY.search(response.text)
    if in_body:
        delays.append(float(in_body[1]) + 1)  # Gemini rounds it down to whole seconds
    return max((delay for delay in delays if delay is not None), default=None)


class Pace:
    """When one call is refused, every thread pauses."""

    def __init__(self, max_pauses: int) -> None:
        """A service that accepts no call through `max_pauses` pauses is left alone."""
        self._max_pauses = max_pauses
        self._lock = Lock()
        self._resume_at = 0.0
        self._pauses = 0
        self._pauses_in_a_row = 0

    def wait(self) -> int:
        """Returns when a call may be made, with a ticket for `refused`."""
        while self._resume_at > monotonic():
            sleep(self._resume_at - monotonic())
        return self._pauses

    def accepted(self) -> None:
        with self._lock:
            self._pauses_in_a_row = 0

    def refused(self, ticket: int, response: "Response") -> None:
        """Starts a pause, or raises PostponedError if waiting is of no use."""
        asked = asked_delay(response)
        if SPENT_QUOTA.search(response.text):
            raise PostponedError("The judge's quota is used up, for today at least.")
        if asked and asked > LONGEST_WAIT:
            raise PostponedError(f"The judge's quota is used up for {asked / 60:,.0f} minutes.")
        with self._lock:
            if ticket == self._pauses:  # calls that were under way together start one pause
                self._pauses += 1
                self._pauses_in_a_row += 1
            if self._pauses_in_a_row > self._max_pauses:
                raise PostponedError(
                    f"The judge keeps refusing calls with status {response.status_code}, so its "
                    "rate limit or quota is used up."
                )
            delay = asked or 0.0
            if asked is None or self._pauses_in_a_row > 1:
                delay = max(delay, min(2**self._pauses_in_a_row, LONGEST_BACKOFF))
            self._resume_at = max(self._resume_at, monotonic() + delay)
