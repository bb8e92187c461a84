"""LLaDA-2.1's sampler: as LLaDA-2.0's, but each pass may also replace the block's tokens."""

from dataclasses import dataclass
from typing import ClassVar

from pydantic import Field

from dllm_bench.decoder_api import Canvas, Decoding, Prediction
from dllm_bench.decoders.llada2_threshold import Llada2Threshold


@dataclass
class LiveBlock:
    positions: range
    finishing_passes: int = 0  # the passes that it entered with no mask left
    has_ended: bool = False
    readiness: float = 0.0  # the share of its masks that cleared the threshold in the last pass


class TokenEditing(Llada2Threshold):
    revises: ClassVar[bool] = True

    threshold: float = Field(0.7, ge=0, le=1)
    edit_threshold: float = Field(0.5, ge=0, le=1)
    max_post_steps: int = Field(16, ge=0)

    def decode(self, canvas: Canvas) -> Decoding:
        for positions in canvas.blocks(self.block_length):
            block = LiveBlock(positions)
            while not block.has_ended:
                prediction = yield canvas.predict(positions, committed=True)
                self.edit(canvas, block, prediction)
            answer_has_ended = self.retire(canvas, positions)
            if answer_has_ended:
                return

    def edit(self, canvas: Canvas, block: LiveBlock, prediction: Prediction) -> bool:
        """Take one editing step on a block. Returns whether it changed a token."""
        masks = prediction.at(canvas.masks(block.positions))
        filled = prediction.at(canvas.filled(block.positions))
        differs = filled.tokens != canvas.tokens[filled.positions]
        edits = filled[differs & (filled.score() > self.edit_threshold)]
        canvas.replace(edits)
        if len(masks):
            block.readiness = self.fill(canvas, masks) / len(masks)
        else:
            block.readiness = 1.0
            block.finishing_passes += 1
        has_changed = len(masks) + len(edits) > 0
        is_capped = block.finishing_passes >= self.max_post_steps
        block.has_ended = not has_changed or (is_capped and not canvas.has_masks(block.positions))
        return has_changed

    def max_idle_passes(self, gen_length: int) -> int:
        return self.max_post_steps
