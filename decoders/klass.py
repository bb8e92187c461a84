"""KLASS (arXiv 2511.05664): commit the confident positions whose distribution has settled."""

from typing import Any

import numpy as np
from pydantic import Field

from dllm_bench.decoder_api import Canvas, Decoder, Decoding, DeviceRows

EPSILON = 1e-12


def kl_divergence(now: Any, before: Any = None) -> Any:
    """Of two batches of distributions. In the first pass, the one before counts as all zeros."""
    before = 0 * now if before is None else before
    return (now * ((now + EPSILON).log() - (before + EPSILON).log())).sum(dim=1)


class Klass(Decoder):
    block_length: int | None = Field(64, ge=1)
    threshold: float = Field(0.9, ge=0, le=1)
    kl_threshold: float = Field(0.01, ge=0)
    history: int = Field(2, ge=1)

    def decode(self, canvas: Canvas) -> Decoding:
        before: list[DeviceRows] = []
        stable_passes = np.zeros(canvas.length, dtype=int)
        for block in canvas.blocks(self.block_length):
            # The next block's first pass is compared with this block's last.
            with_next = range(block.start, min(block.stop + len(block), canvas.length))
            while canvas.has_masks(block):
                ahead = yield canvas.predict(with_next)
                open = ahead.at(block)
                divergence = yield from open.probabilities.batched_reduce(kl_divergence, *before)
                before = [ahead.probabilities]
                is_stable = divergence < self.kl_threshold
                streaks = np.where(is_stable, stable_passes[open.positions] + 1, 0)
                stable_passes[open.positions] = streaks
                is_ready = (streaks >= self.history) & (open.score() > self.threshold)
                canvas.commit(open[is_ready] if is_ready.any() else open.best(1))
