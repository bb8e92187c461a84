"""dLLM-Cache (arXiv 2506.06295): reuse each layer's outputs, except where its values have moved."""

from functools import partial
from typing import TYPE_CHECKING

from pydantic import Field

from dllm_bench.decoder_api import Canvas, Decoding, Recompute
from dllm_bench.decoders.every_step import EveryStep

if TYPE_CHECKING:
    from torch import Tensor


def drift(new: "Tensor", stored: "Tensor") -> "Tensor":
    from torch import cosine_similarity

    return -cosine_similarity(new, stored, dim=1)


class DllmCache(EveryStep):
    model_kinds = ("masked",)
    kinds_reason = "its cache of features"

    block_length: int | None = Field(8, ge=1)
    prompt_refresh_every: int = Field(100, ge=1)
    answer_refresh_every: int = Field(7, ge=1)
    update_ratio: float = Field(0.25, ge=0, le=1)

    def decode(self, canvas: Canvas) -> Decoding:
        for step, (block, count) in enumerate(self.every_step(canvas)):
            rule = partial(self.to_recompute, canvas, step)
            # A step that commits nothing may find its block full.
            prediction = yield canvas.predict(block, committed=count == 0, recompute=rule)
            canvas.commit(prediction.best(count))

    def to_recompute(self, canvas: Canvas, step: int, layer: int) -> Recompute | None:
        if layer == 0:
            return None  # the first layer is always computed in full
        start = canvas.prompt.start if step % self.prompt_refresh_every == 0 else 0
        if step % self.answer_refresh_every == 0:
            return Recompute(range(start, canvas.length))
        due = range(start, 0)
        if not self.update_ratio:
            return Recompute(due)
        count = int(canvas.length * self.update_ratio)
        return Recompute(due, among=range(canvas.length), score=drift, count=count)

    @property
    def needs_cache(self) -> bool:
        return True
