"""Decides which shapes of a batched run are captured.

A capture costs about two passes, and a batch can take hundreds of shapes, most of them once. A run
at batch 1, which is what TPS is timed on, has few shapes and is not rationed. Nor is a narrow pass.
"""

from collections import Counter
from collections.abc import Hashable

MIN_SIGHTINGS = 3
PASSES_PER_CAPTURE = 64
MAX_SAVED = 4  # so any 1,000 passes have 4 + 1,000 / 64 captures at most


class CaptureRation:
    def __init__(self) -> None:
        self._saved = float(MAX_SAVED)
        self._sightings: Counter[Hashable] = Counter()

    def count_pass(self) -> None:
        self._saved = min(MAX_SAVED, self._saved + 1 / PASSES_PER_CAPTURE)

    def admits(self, key: Hashable) -> bool:
        """Call for each pass whose shape has no graph. True spends a capture."""
        self._sightings[key] += 1
        if self._sightings[key] < MIN_SIGHTINGS or self._saved < 1:
            return False
        self._saved -= 1
        return True
