"""Fast-dLLM (arXiv 2505.22618): commit every confident position, over an approximate cache."""

from typing import Literal

import numpy as np
from pydantic import Field

from dllm_bench.decoder_api import Canvas, Decoding, Prediction, Request
from dllm_bench.decoders.blockwise import Blockwise


class FastDllm(Blockwise):
    block_length: int | None = Field(32, ge=1)
    threshold: float = Field(0.9, ge=0, le=1)
    factor: float | None = Field(None, gt=0)
    refresh_commits: Literal["threshold", "first"] = "threshold"
    budget: int | None = Field(None, ge=1)

    def decode(self, canvas: Canvas) -> Decoding:
        allowance = 0  # what earlier passes left unused of their budget
        for block in canvas.blocks(self.block_length):
            refresh = self.needs_cache
            while canvas.has_masks(block):
                prediction = yield self._request(canvas, block, refresh)
                chosen = self._confident(prediction)
                if self.budget:
                    chosen = chosen.best(allowance + self.budget)
                    allowance += self.budget - len(chosen)
                canvas.commit(chosen)
                refresh = False

    def _request(self, canvas: Canvas, block: range, refresh: bool) -> Request:
        if refresh:
            wanted = block[:1] if self.refresh_commits == "first" else block
            return canvas.predict(wanted, refresh=True)
        return canvas.predict(block, window=self.window(canvas, block))

    def _confident(self, prediction: Prediction) -> Prediction:
        if self.factor is None:
            return prediction.at_least(self.threshold)
        # The factor rule takes the n most confident, for the largest n that passes this test.
        confidence = np.sort(prediction.score())[::-1]
        counts = np.arange(1, len(prediction) + 1)
        allowed = counts[(counts + 1) * (1 - confidence) < self.factor]
        return prediction.best(int(allowed.max(initial=1)))
