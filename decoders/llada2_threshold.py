"""LLaDA-2.0's sampler: fill a block at a time, with every mask that clears a threshold."""

import numpy as np
from pydantic import Field

from dllm_bench.decoder_api import BlockCausalDecoder, Canvas, Decoding, Prediction


class Llada2Threshold(BlockCausalDecoder):
    threshold: float = Field(0.95, ge=0, le=1)
    eos_early_stop: bool = True

    def decode(self, canvas: Canvas) -> Decoding:
        for block in canvas.blocks(self.block_length):
            while canvas.has_masks(block):
                prediction = yield canvas.predict(block)
                self.fill(canvas, prediction)
            answer_has_ended = self.retire(canvas, block)
            if answer_has_ended:
                return

    def fill(self, canvas: Canvas, masks: Prediction) -> int:
        """Returns how many masks cleared the threshold. If none did, the surest one is filled."""
        cleared = int((masks.score() > self.threshold).sum())
        canvas.commit(masks.best(max(1, cleared)))
        return cleared

    def retire(self, canvas: Canvas, block: range) -> bool:
        """Make a block final. Returns whether the answer ends with it."""
        canvas.finalise(block.stop)
        has_end = np.isin(canvas.tokens[block.start : block.stop], canvas.end_ids).any()
        if not (has_end and self.eos_early_stop):
            return False
        canvas.truncate(block.stop)
        return True
