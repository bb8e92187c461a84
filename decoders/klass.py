"""KLASS (arXiv 2511.05664): commit the confident positions whose distribution has settled."""

from typing import Any

import numpy as np
from pydantic import Field

from dllm_bench.decoder_api import Canvas, Decoder, Decoding, DeviceRows

EPSILON = 1e-12


def kl_divergence(now: Any, before: Any = None) -> Any:
    """KL(now, before) for each row. In the first pass, `before` counts as all zeros."""
    if before is None:
        before = now.new_zeros(now.shape)
    return (now * ((now + EPSILON).log() - (before + EPSILON).log())).sum(dim=1)


class Klass(Decoder):
    block_length: int | None = Field(64, ge=1)
    threshold: float = Field(0.9, ge=0, le=1)
    kl_threshold: float = Field(0.01, ge=0)
    history: int = Field(2, ge=1)

    def decode(self, canvas: Canvas) -> Decoding:
        before: list[DeviceRows] = []  # the previous pass's distributions, once there is one
        stable_passes = np.zeros(canvas.length, dtype=int)  # in a row, by position
        blocks = canvas.blocks(self.block_length)
        for block, next_block in zip(blocks, blocks[1:] + blocks[-1:], strict=True):
            # The next block's first pass is compared with this block's last.
            with_next = range(block.start, next_block.stop)
            while canvas.has_masks(block):
                ahead = yield canvas.predict(with_next)
                masks = ahead.at(block)
                divergence = yield from masks.probabilities.batched_reduce(kl_divergence, *before)
                before = [ahead.probabilities]
                is_stable = divergence < self.kl_threshold
                streaks = np.where(is_stable, stable_passes[masks.positions] + 1, 0)
                stable_passes[masks.positions] = streaks
                is_ready = (streaks >= self.history) & (masks.score() > self.threshold)
                canvas.commit(masks[is_ready] if is_ready.any() else masks.best(1))
