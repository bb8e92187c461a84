"""Records, pass by pass, the top token and entropy at each uncommitted position."""

import numpy as np

from dllm_bench.engine.arrays import Floats, Integers
from dllm_bench.engine.results import UNSEEN, Trace


def open_gap(row: np.ndarray, position: int, count: int, filler: float) -> None:
    row[position + count :] = row[position : len(row) - count].copy()
    row[position : position + count] = filler


class Tracer:
    def __init__(self, length: int) -> None:
        self._length = length
        self._top_tokens: list[np.ndarray] = []
        self._entropies: list[np.ndarray] = []
        self._canvases: list[np.ndarray] = []
        self._last_open_pass = np.full(length, UNSEEN, dtype=np.int32)
        self._insertions = 0  # how many of the canvas's it has followed

    def follow(self, insertions: list[tuple[int, int]]) -> None:
        """Masks that are inserted move the earlier rows too, so that a column stays one token's."""
        for position, count in insertions[self._insertions :]:
            for rows in (self._top_tokens, self._canvases, [self._last_open_pass]):
                for row in rows:
                    open_gap(row, position, count, UNSEEN)
            for row in self._entropies:
                open_gap(row, position, count, np.nan)
        self._insertions = len(insertions)

    def observe(
        self, open_positions: Integers, seen: Integers, top: Integers, entropy: Floats
    ) -> None:
        """Call once a pass, before its commits. `top` and `entropy` are for the `seen` ones."""
        self._last_open_pass[open_positions] = len(self._top_tokens)
        top_row = np.full(self._length, UNSEEN, dtype=np.int32)
        top_row[seen] = top
        self._top_tokens.append(top_row)
        entropy_row = np.full(self._length, np.nan, dtype=np.float32)
        entropy_row[seen] = entropy
        self._entropies.append(entropy_row)

    def record(self, canvas: Integers) -> None:
        """Call after a pass's commits, if tokens can be revised. An open position is UNSEEN."""
        row = np.full(self._length, UNSEEN, dtype=np.int32)
        row[: len(canvas)] = canvas
        self._canvases.append(row)

    def finish(self, length: int, left_open: Integers) -> Trace:
        """The first `length` columns. A revised position was committed by its last change."""
        top_tokens = np.array(self._top_tokens, dtype=np.int32).reshape(-1, self._length)
        entropies = np.array(self._entropies, dtype=np.float32).reshape(-1, self._length)
        commit_pass = self._last_open_pass.copy()
        canvas = None
        if self._canvases:
            canvases = np.stack(self._canvases)
            has_changed = np.diff(canvases, axis=0, prepend=UNSEEN) != 0
            passes_since_change = has_changed[::-1].argmax(axis=0)
            commit_pass = (len(canvases) - 1 - passes_since_change).astype(np.int32)
            canvas = canvases[:, :length]
        commit_pass[left_open] = UNSEEN
        return Trace(top_tokens[:, :length], entropies[:, :length], commit_pass[:length], canvas)
