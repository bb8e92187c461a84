"""The two decodes behind LPS's labels: one generates an answer, and the other replays it."""

from collections.abc import Generator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pydantic import PrivateAttr

from dllm_bench.engine.arrays import Flags, Integers
from dllm_bench.engine.decoder import Decoder, Decoding
from dllm_bench.engine.masked.canvas import Canvas
from dllm_bench.engine.masked.prediction import Prediction

Recorded = dict[tuple[str, int], Prediction]  # by the prompt's id and the hash of the canvas


@dataclass(frozen=True)
class Step:
    prediction: Prediction  # for the whole block
    is_open: Flags
    is_final: Flags  # for each open position: whether its top token is the answer's


def detached(prediction: Prediction) -> Prediction:
    """A copy whose statistics can still be read after the next pass."""
    statistics = {name: getattr(prediction, name) for name in ("confidence", "entropy", "margin")}
    return replace(prediction, _rows=np.arange(len(prediction)), _statistic=statistics.__getitem__)


class Recorder(Decoder):
    """Fast-dLLM with no cache. It keeps its predictions, since the replay needs many of them."""

    block_length: int
    threshold: float
    _predictions: Recorded = PrivateAttr(default_factory=dict)

    def decode(self, canvas: Canvas) -> Decoding:
        for block in canvas.blocks(self.block_length):
            while canvas.has_masks(block):
                whole = yield from self._predict(canvas, block)
                open = whole[np.isin(whole.positions, canvas.masks(block))]
                canvas.commit(open.at_least(self.threshold))

    def _predict(self, canvas: Canvas, block: range) -> Generator[Any, Prediction, Prediction]:
        key = canvas.item, hash(canvas.tokens.tobytes())
        # The engine expects at least one pass, so the first is never taken from the record.
        if key not in self._predictions or not canvas.committed:
            self._predictions[key] = detached((yield canvas.predict(block, committed=True)))
        return self._predictions[key]


class Replay(Recorder):
    """Decodes towards a known answer, and notes at each step which top tokens are final.

    Each block starts from the same canvas as when it was generated, and often stays the same for
    more steps. Those steps need no pass.
    """

    _answers: dict[str, Integers] = PrivateAttr(default_factory=dict)
    _steps: dict[str, list[Step]] = PrivateAttr(default_factory=dict)

    def decode(self, canvas: Canvas) -> Decoding:
        answer = self._answers[canvas.item]
        # Reset here, because a prompt starts again when its batch runs out of memory.
        steps = self._steps[canvas.item] = []
        for block in canvas.blocks(self.block_length):
            while canvas.has_masks(block):
                whole = yield from self._predict(canvas, block)
                is_open = np.isin(whole.positions, canvas.masks(block))
                open = whole[is_open]
                is_final = open.tokens == answer[open.positions]
                steps.append(Step(whole, is_open, is_final))
                is_confident = np.isin(open.positions, open.at_least(self.threshold).positions)
                taken = open[is_final | is_confident]
                canvas.commit(replace(taken, tokens=answer[taken.positions]))
