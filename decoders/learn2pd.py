"""Learn2PD (arXiv 2509.25188): a trained filter chooses what to commit from the confidences."""

from typing import Any, Self

import numpy as np
from pydantic import Field, PrivateAttr

from dllm_bench import decoder_api
from dllm_bench.decoder_api import Batched, Canvas, Decoding, Floats, Integers, Prediction
from dllm_bench.decoders.blockwise import Blockwise


def uncut_part(block: range, canvas: Canvas) -> range:
    """Predicting the end cuts the canvas, and with it perhaps the block."""
    return range(block.start, min(block.stop, canvas.length))


class Learn2Pd(Blockwise):
    model_kinds = ("masked",)
    kinds_reason = "its trained filter"
    location_options = Blockwise.location_options | {"filter"}

    block_length: int = Field(32, ge=1)
    filter_threshold: float = Field(0.96, ge=0, le=1)
    predict_end: bool = False
    filter: str | None = None  # the authors' file; None uses a filter trained here
    routers: str | None = None

    _filter: Batched[Floats] = PrivateAttr()

    def decode(self, canvas: Canvas) -> Decoding:
        for block in canvas.blocks(self.block_length):
            is_first_pass = True
            while canvas.has_masks(uncut_part(block, canvas)):
                yield from self.step(canvas, uncut_part(block, canvas), is_first_pass)
                is_first_pass = False

    def step(self, canvas: Canvas, block: range, is_first_pass: bool) -> Decoding:
        window = None if is_first_pass else self.window(canvas, block)
        stop = block.stop
        if self.predict_end:  # the end token may be anywhere that the pass computes
            stop = window.stop if window else canvas.length
        masks = canvas.masks()
        refresh = self.needs_cache and is_first_pass
        ahead = yield canvas.predict(
            range(block.start, stop), refresh=refresh, window=window, committed=True
        )
        # The filter reads the whole block, with its committed positions.
        whole_block = ahead[: len(block)]
        is_masked = np.isin(whole_block.positions, masks)
        candidates = whole_block[is_masked]
        acceptance = yield from self._filter.in_batch(whole_block)
        is_accepted = acceptance[is_masked] > self.filter_threshold
        is_accepted &= np.isfinite(candidates.score())
        is_best = candidates.positions == candidates.best(1).positions
        canvas.commit(candidates[is_accepted | is_best])
        if self.predict_end:
            self.cut_at_end(canvas, ahead.at(masks), candidates.positions[is_accepted])

    def cut_at_end(self, canvas: Canvas, masks: Prediction, accepted: Integers) -> None:
        """Cut after the first end token that was accepted, or else after the most confident."""
        ends = masks[masks.tokens == canvas.end_ids[0]]
        if not len(ends):
            return
        chosen = ends.at(accepted)
        if not len(chosen):
            chosen = ends[ends.confidence.argmax()]
        canvas.truncate(chosen.positions[0] + 1)

    def find_routers(self, card: "decoder_api.ModelCard", gen_length: int) -> dict[str, Any]:
        if self.filter:
            return {"learn2pd": decoder_api.PublishedFilter.open(self.filter, self.block_length)}
        size = self.block_length
        return {
            "learn2pd": decoder_api.find_router("learn2pd", self.routers, card, gen_length, size)
        }

    def bound_to(self, model: "decoder_api.MaskedModel", gen_length: int) -> Self:
        router = self.find_routers(model.card, gen_length)["learn2pd"]
        # The authors pad a block that was cut with zeros; our filters are trained on ones.
        padding = 0.0 if self.filter or self.predict_end else 1.0
        bound = self.model_copy()
        bound._filter = decoder_api.confidence_filter(router, padding)
        return bound
