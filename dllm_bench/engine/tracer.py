"""Records, pass by pass, the top token and entropy at each uncommitted position."""

import numpy as np

from dllm_bench.engine.arrays import Floats, Integers
from dllm_bench.engine.results import UNSEEN, Trace


class Tracer:
    def __init__(self, length: int) -> None:
        self._length = length
        self._top_tokens: list[np.ndarray] = []
        self._entropies: list[np.ndarray] = []
        self._canvases: list[np.ndarray] = []
        self._last_open_pass = np.full(length, UNSEEN, dtype=np.int32)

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
        self._canvases.append(canvas.astype(np.int32))

    def finish(self, left_open: Integers) -> Trace:
        """A revised position counts as committed by the pass that last changed it."""
        top_tokens = np.stack(self._top_tokens)
        entropies = np.stack(self._entropies)
        if not self._canvases:
            commit_pass = self._last_open_pass.copy()
            commit_pass[left_open] = UNSEEN
            return Trace(top_tokens, entropies, commit_pass)
        length = len(self._canvases[-1])  # the decoder may have cut the canvas
        canvas = np.stack([tokens[:length] for tokens in self._canvases])
        has_changed = np.diff(canvas, axis=0, prepend=UNSEEN) != 0
        passes_since_change = has_changed[::-1].argmax(axis=0)
        commit_pass = (len(canvas) - 1 - passes_since_change).astype(np.int32)
        commit_pass[left_open] = UNSEEN
        return Trace(top_tokens[:, :length], entropies[:, :length], commit_pass, canvas)
