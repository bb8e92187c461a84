"""DiffusionGemma's own sampler: accept by entropy, re-noise the rest, stop when settled.

OBA and FlowBlock are this loop with more than one live block. They differ only in when a block
is admitted, and in what it keeps when it is promoted.
"""

from typing import Self

import numpy as np
from pydantic import Field

from dllm_bench.decoder_api import (
    FROM_CHECKPOINT,
    Block,
    BlockCanvas,
    BlockDecoder,
    BlockDecoding,
    BlockPrediction,
    ConfigError,
    Denoising,
    Flags,
    Floats,
)


def accept(entropy: Floats, bound: float) -> Flags:
    """Accepts positions by rising entropy, while the earlier ones' sum is at most `bound`."""
    order = np.argsort(entropy, kind="stable")
    sum_before = np.cumsum(entropy[order]) - entropy[order]
    accepted = np.empty(len(entropy), dtype=bool)
    accepted[order] = sum_before <= bound
    return accepted


class Native(BlockDecoder):
    canvas_length: int = Field(FROM_CHECKPOINT, ge=1)
    max_denoising_steps: int = Field(FROM_CHECKPOINT, ge=1)
    t_min: float = Field(FROM_CHECKPOINT, ge=0)
    t_max: float = Field(FROM_CHECKPOINT, gt=0)
    entropy_bound: float = Field(FROM_CHECKPOINT, ge=0)
    stability_threshold: int = Field(FROM_CHECKPOINT, ge=0)
    confidence_threshold: float = Field(FROM_CHECKPOINT, ge=0)

    def decode_blocks(self, canvas: BlockCanvas) -> BlockDecoding:
        while not canvas.is_full:
            while canvas.has_room and (not canvas.live or self.admits(canvas.live)):
                canvas.admit(time=self.max_denoising_steps)
            predictions = yield self.request(canvas)
            current, *later = canvas.live
            is_finished = current.time == 1 or self.has_settled(current, predictions[0])
            for block, prediction in zip(canvas.live, predictions, strict=True):
                self.step(canvas, block, prediction)
            if is_finished:
                canvas.commit(predictions[0].top)
                if later:
                    self.promote_block(later[0])

    def request(self, canvas: BlockCanvas, dense: bool = False) -> Denoising:
        slope = (self.t_max - self.t_min) / self.max_denoising_steps
        temperatures = [self.t_min + slope * block.time for block in canvas.live]
        return canvas.denoise(temperatures, dense)

    def step(self, canvas: BlockCanvas, block: Block, prediction: BlockPrediction) -> None:
        accepted = accept(prediction.entropy, self.entropy_bound)
        block.tokens = np.where(accepted, prediction.sampled, canvas.noise(block.random))
        block.accepted_before = block.accepted
        block.accepted = accepted
        block.signal = prediction.signal
        block.history.append(prediction.top)
        block.time = max(1, block.time - 1)  # so a promoted block always has a pass left

    def has_settled(self, block: Block, prediction: BlockPrediction) -> bool:
        """Whether the top tokens have stopped changing, and the block's mean entropy is low."""
        recent = block.history[::-1][: self.stability_threshold]
        unchanged = sum(np.array_equal(top, prediction.top) for top in recent)
        is_confident = prediction.entropy.mean() < self.confidence_threshold
        return unchanged == self.stability_threshold and bool(is_confident)

    def admits(self, live: list[Block]) -> bool:
        """Whether to start another block beside the live ones."""
        return False

    def promote_block(self, block: Block) -> None:
        """Make a warm-up block current. Its history is dropped, as its context was unfinished."""
        block.history.clear()

    def with_sampler(self, checkpoint: dict[str, float]) -> Self:
        unset = {key: value for key, value in checkpoint.items() if getattr(self, key) is None}
        return self.model_copy(update=unset)

    def check_blocks(self, gen_length: int) -> None:
        if gen_length % self.canvas_length:
            raise ConfigError(
                f"gen_length={gen_length} is not a multiple of the canvas, {self.canvas_length}."
            )
        if self.t_min > self.t_max:
            raise ConfigError(f"decoder.t_min={self.t_min} is above t_max={self.t_max}.")

    def max_idle_passes(self, gen_length: int) -> int:
        return self.max_denoising_steps
