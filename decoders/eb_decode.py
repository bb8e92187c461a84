"""EB-Decode (arXiv 2609.16450): routers choose each block (LBS) and its final tokens (LPS)."""

from collections.abc import Generator
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from pydantic import Field, PrivateAttr

from dllm_bench.decoder_api import Batched, Canvas, Decoding, Flags, Floats, Integers, Prediction
from dllm_bench.decoders.blockwise import Blockwise

if TYPE_CHECKING:
    from dllm_bench.decoder_api import MaskedModel, ModelCard


class EbDecode(Blockwise):
    lbs: bool = True
    lbs_threshold: float = Field(0.5, ge=0, le=1)
    skip_end_tokens: bool = True
    max_gap: int | None = Field(5, ge=1)
    min_block: int = Field(8, ge=0)
    block_length: int = Field(32, ge=1)  # of the fall-back block
    threshold: float = Field(0.9, ge=0, le=1)
    lps: bool = True
    lps_threshold: float | None = Field(None, ge=0, le=1)  # None uses the calibrated one
    routers: str | None = None

    _readiness: Batched[Floats] = PrivateAttr()  # LBS, of the masks
    _is_final: Batched[Flags] = PrivateAttr()  # LPS, of the open positions and their block

    def decode(self, canvas: Canvas) -> Decoding:
        while canvas.has_masks():
            masks = yield canvas.predict(refresh=self.needs_cache)
            block = yield from self.choose_block(canvas, masks)
            canvas.commit((yield from self.settled(masks.at(block), block)))
            while canvas.has_masks(block):
                open = yield canvas.predict(block, window=self.window(canvas, block))
                canvas.commit((yield from self.settled(open, block)))

    def choose_block(self, canvas: Canvas, masks: Prediction) -> Generator[Any, Any, Integers]:
        if len(masks) <= self.min_block:
            return masks.positions
        fall_back = masks.positions[: self.block_length]
        if not self.lbs:
            return fall_back
        readiness = yield from self._readiness.in_batch(masks)
        is_ready = readiness > self.lbs_threshold
        if self.skip_end_tokens:
            for end_id in canvas.end_ids:
                is_ready &= masks.tokens != end_id
        block = masks.positions[is_ready]
        if self.max_gap and len(gaps := np.flatnonzero(np.diff(block) > self.max_gap)):
            block = block[: gaps[0] + 1]
        return block if len(block) >= max(1, self.min_block) else fall_back

    def settled(self, open: Prediction, block: Integers) -> Generator[Any, Any, Prediction]:
        score = open.score()
        chosen = score >= self.threshold
        if self.lps:
            is_final = yield from self._is_final.in_batch(open, block)
            chosen |= is_final & np.isfinite(score)
        return open[chosen] if chosen.any() else open.best(1)

    def find_routers(self, card: "ModelCard", gen_length: int) -> dict[str, Any]:
        from dllm_bench.decoder_api import find_router

        kinds = [kind for kind in ("lbs", "lps") if getattr(self, kind)]
        return {kind: find_router(kind, self.routers, card, gen_length) for kind in kinds}

    def bound_to(self, model: "MaskedModel", gen_length: int) -> Self:
        from dllm_bench.decoder_api import block_selector, position_selector

        routers, bound = self.find_routers(model.card, gen_length), self.model_copy()
        if self.lbs:
            bound._readiness = block_selector(routers["lbs"], model)
        if self.lps:
            bound._is_final = position_selector(routers["lps"], model, self.lps_threshold)
        return bound
