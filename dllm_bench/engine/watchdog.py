"""Stops a decoder that computes for ever without yielding.

A thread wakes once a second, and has the main thread look at the turn that is running. It counts
CPU time, so a busy machine, a suspended process or a debugger's prompt never trips it. A CPU timer
would need no thread, but arming one makes the process's CPU clock coarse.
"""

import signal
import threading
import time
from _thread import interrupt_main
from functools import cache

SECONDS_BETWEEN_LOOKS = 1.0
SIGNAL = signal.SIGVTALRM  # only its handler is used; no real signal is sent


class Stuck(BaseException):
    """Not an Exception, which a decoder's own `except` could swallow."""


class Turn:
    """Encloses each stretch of a decoder's code. Python can interrupt only the main thread."""

    running: "Turn | None" = None

    def __init__(self, max_seconds: float) -> None:
        self._max_seconds = max_seconds
        self._first_seen: float | None = None
        self._is_watched = threading.current_thread() is threading.main_thread()
        if self._is_watched:
            start_watching()

    def __enter__(self) -> None:
        if self._is_watched:
            self._first_seen = None
            Turn.running = self

    def __exit__(self, *_: object) -> None:
        if self._is_watched:
            Turn.running = None

    def check(self) -> None:
        now = time.thread_time()
        if self._first_seen is None:
            self._first_seen = now
        if now - self._first_seen > self._max_seconds:
            raise Stuck(
                f"it computed for {self._max_seconds:g} s without yielding. If that is intended, "
                "raise max_seconds_between_passes in its class"
            )


def check_running_turn(*_: object) -> None:
    if Turn.running:
        Turn.running.check()


def watch() -> None:
    while True:
        time.sleep(SECONDS_BETWEEN_LOOKS)
        if Turn.running:
            interrupt_main(SIGNAL)


@cache
def start_watching() -> None:
    signal.signal(SIGNAL, check_running_turn)
    threading.Thread(target=watch, name="watchdog", daemon=True).start()
