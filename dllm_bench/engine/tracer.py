"""Records, pass by pass, what the model thought of every open position."""

import numpy as np

from dllm_bench.engine.canvas import Canvas
from dllm_bench.engine.prediction import Floats, Integers
from dllm_bench.engine.results import UNSEEN, Trace


class Tracer:
    def __init__(self, canvas: Canvas) -> None:
        self._canvas = canvas
        self._top_tokens: list[np.ndarray] = []
        self._entropies: list[np.ndarray] = []
        self._last_open_pass = np.full(canvas.length, UNSEEN, dtype=np.int32)

    def observe(self, positions: Integers, top_tokens: Integers, entropy: Floats) -> None:
        """Call once a pass, before its commits."""
        self._last_open_pass[self._canvas.masks()] = len(self._top_tokens)
        self._top_tokens.append(np.full(self._canvas.length, UNSEEN, dtype=np.int32))
        self._entropies.append(np.full(self._canvas.length, np.nan, dtype=np.float32))
        self._top_tokens[-1][positions] = top_tokens
        self._entropies[-1][positions] = entropy

    def finish(self) -> Trace:
        commit_pass = self._last_open_pass.copy()
        commit_pass[self._canvas.masks()] = UNSEEN
        return Trace(np.stack(self._top_tokens), np.stack(self._entropies), commit_pass)
