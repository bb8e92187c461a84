"""dKV-Cache (arXiv 2505.15781): cache a token's keys and values one pass after its commit."""

from pydantic import Field

from dllm_bench.decoder_api import Canvas, Decoding
from dllm_bench.decoders.fixed_steps import FixedSteps, even_counts


class DkvCache(FixedSteps):
    model_kinds = ("masked",)
    kinds_reason = "its cache"

    block_length: int | None = Field(64, ge=1)
    refresh_every: int = Field(8, ge=1)

    def decode(self, canvas: Canvas) -> Decoding:
        earlier_masks = canvas.masks()  # the masks that the previous pass saw
        for block, steps in self.blocks_and_steps(canvas):
            for step, count in enumerate(even_counts(len(block), steps)):
                refresh = step < 2 or step % self.refresh_every == 0
                window = None if refresh else earlier_masks
                earlier_masks = canvas.masks()
                prediction = yield canvas.predict(block, refresh=refresh, window=window)
                canvas.commit(prediction.best(count))

    @property
    def needs_cache(self) -> bool:
        return True
