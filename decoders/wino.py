"""WINO (arXiv 2507.18578): commit widely, then mask again what shadow tokens do not confirm."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from dllm_bench.decoder_api import BlindShadows, Canvas, Decoder, Decoding, Prediction


class Wino(Decoder):
    model_kinds = ("masked",)
    kinds_reason = "its shadows"
    revises: ClassVar[bool] = True

    block_length: int | None = Field(128, ge=1)
    threshold: float = Field(0.6, ge=0, le=1)
    remask_threshold: float = Field(0.9, ge=0, le=1)

    def decode(self, canvas: Canvas) -> Decoding:
        # A shadow must not see the real token that its output predicts.
        sees = BlindShadows(ahead=canvas.shift)
        for block in canvas.blocks(self.block_length):
            drafted_before = 0
            while canvas.has_masks(block):
                prediction = yield canvas.predict(block, shadows=block, sees=sees)
                filled = canvas.filled(block)
                drafted = self.draft_size(prediction)
                canvas.commit(prediction.best(drafted))
                # Fewer tokens are masked again than the last pass drafted, so the block fills.
                if drafted > 1 and drafted_before > 1:
                    support = prediction.shadows.held_probability[filled - block.start]
                    doubted = np.count_nonzero(support < self.remask_threshold)
                    weakest = support.argsort(kind="stable")[: min(doubted, drafted_before - 1)]
                    canvas.remask(filled[weakest])
                drafted_before = drafted
            canvas.finalise(block.stop)

    def draft_size(self, masks: Prediction) -> int:
        """The number of confident masks, up to the authors' limit: 70% of all, from 5 to 20."""
        limit = min(20, max(5, 7 * len(masks) // 10))
        confident = int(np.count_nonzero(masks.score() > self.threshold))
        return min(max(1, confident), limit)
