"""Fast-dLLM v2's sampler (arXiv 2509.26328): fill a block's sub-blocks from left to right.

The model is shifted, so `canvas.blocks` gives each block's first position as a part of its own.
The pass for that part is the authors' closing pass over the block before it.
"""

from typing import ClassVar, Self

from pydantic import Field, model_validator

from dllm_bench.decoder_api import BlockCausalDecoder, Canvas, ConfigError, Decoding


class FastDllmV2(BlockCausalDecoder):
    stops_at_eos: ClassVar[bool] = True

    sub_block_length: int = Field(8, ge=1)
    threshold: float = Field(0.9, ge=0, le=1)
    block_cache: bool = False  # it is approximate, and changes tokens

    def decode(self, canvas: Canvas) -> Decoding:
        for part in canvas.blocks(self.sub_block_length):
            window = None
            while canvas.has_masks(part):
                masks = yield canvas.predict(part, window=window)
                cleared = int((masks.score() > self.threshold).sum())
                canvas.commit(masks.best(max(1, cleared)))
                if self.block_cache:
                    window = self.window(canvas, part)

    def window(self, canvas: Canvas, part: range) -> range | None:
        """The whole sub-block, once its first token is there and needs no output from outside."""
        start = part.start - (len(canvas.prompt_ids) + part.start) % self.sub_block_length
        if start >= 0 and canvas.has_masks([start]):
            return None
        return range(start, part.stop)

    def check_length(self, gen_length: int) -> None:
        if self.block_length and self.block_length % self.sub_block_length:
            raise ConfigError(
                f"decoder.sub_block_length={self.sub_block_length} must divide the block length, "
                f"{self.block_length}."
            )

    @model_validator(mode="after")
    def _block_cache_has_a_cache(self) -> Self:
        if self.block_cache and self.cache == "none":
            raise ValueError("block_cache needs cache=prefix")
        return self
