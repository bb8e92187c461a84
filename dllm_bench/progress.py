"""A progress bar with the time left, for a terminal or a log file."""

import sys
from typing import Self

from tqdm import tqdm

LOG_INTERVAL = 30.0  # seconds between updates when nobody is watching
MINOR_DELAY = 3  # seconds before a minor step gets a bar


class Progress:
    def __init__(
        self, label: str, total: int, done: int = 0, is_minor: bool = False, unit: str = "item"
    ) -> None:
        """A minor step gets a bar only once it has taken a few seconds."""
        interval = 0.1 if sys.stderr.isatty() else LOG_INTERVAL
        self._bar = tqdm(
            desc=label,
            total=total,
            initial=done,
            unit=unit,
            mininterval=interval,
            delay=MINOR_DELAY if is_minor else 0,
        )
        self._shows_next_step = (
            not is_minor
        )  # the first step gives a time left, so it shows at once
        self._warned: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._bar.close()

    def advance(self, steps: int = 1) -> None:
        self._bar.update(steps)
        if self._shows_next_step:
            self._shows_next_step = False
            self._bar.refresh()
        if self._bar.n == self._bar.total:
            self.close()

    def warn_once(self, id: str, cause: str) -> None:
        if cause not in self._warned:
            self._warned.add(cause)
            self._bar.write(f"Item {id}: {cause}", file=sys.stderr)
