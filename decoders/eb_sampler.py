"""EB-Sampler (arXiv 2505.24857): commit as many positions as a budget of entropy allows."""

from typing import Literal

import numpy as np
from pydantic import Field

from dllm_bench.decoder_api import Canvas, Decoder, Decoding


class EbSampler(Decoder):
    block_length: int | None = Field(None, ge=1)
    gamma: float = Field(0.1, ge=0)
    rank: Literal["entropy", "confidence", "margin"] = "entropy"

    def decode(self, canvas: Canvas) -> Decoding:
        for block in canvas.blocks(self.block_length):
            while canvas.has_masks(block):
                prediction = yield canvas.predict(block)
                ranked = prediction.best(len(prediction), self.rank)
                # A prefix costs the sum of its entropies, without the largest of them.
                cost = ranked.entropy.cumsum() - np.maximum.accumulate(ranked.entropy)
                is_affordable = (cost <= self.gamma) & np.isfinite(ranked.score())
                count = int(np.logical_and.accumulate(is_affordable).sum())
                canvas.commit(ranked[: max(1, count)])
