"""What vanilla and dKV-Cache share: a fixed number of passes for each block."""

import math
from typing import Self

from pydantic import Field, model_validator

from dllm_bench.decoder_api import Canvas, ConfigError, Decoder


def even_counts(size: int, steps: int) -> list[int]:
    """LLaDA's schedule: equal shares, with the remainder going to the first steps."""
    share, remainder = divmod(size, steps)
    return [share + 1 if step < remainder else share for step in range(min(steps, size))]


class FixedSteps(Decoder):
    block_length: int | None = Field(32, ge=1)
    steps: int | None = Field(None, ge=1, le=1_000_000)
    tokens_per_step: int = Field(1, ge=1)

    def blocks_and_steps(self, canvas: Canvas) -> list[tuple[range, int]]:
        blocks = canvas.blocks(self.block_length)
        if self.steps:
            return [(block, self.steps // len(blocks)) for block in blocks]
        return [(block, math.ceil(len(block) / self.tokens_per_step)) for block in blocks]

    @model_validator(mode="after")
    def _one_way_to_count_steps(self) -> Self:
        if self.steps and self.tokens_per_step > 1:
            raise ValueError("set steps or tokens_per_step, not both")
        return self

    def check_length(self, gen_length: int) -> None:
        blocks = math.ceil(gen_length / (self.block_length or gen_length))
        if self.steps and self.steps % blocks:
            raise ConfigError(
                f"decoder.steps={self.steps} cannot be shared equally among {blocks} blocks "
                f"(gen_length={gen_length}, decoder.block_length={self.block_length})."
            )
