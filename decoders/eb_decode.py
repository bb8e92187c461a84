"""EB-Decode (arXiv 2609.16450): routers choose each block (LBS) and its final tokens (LPS)."""

from collections.abc import Generator
from typing import Any, Self

import numpy as np
from pydantic import Field, PrivateAttr

from dllm_bench import decoder_api
from dllm_bench.decoder_api import Batched, Canvas, Decoding, Flags, Floats, Integers, Prediction
from dllm_bench.decoders.blockwise import Blockwise


def before_first_gap(positions: Integers, max_gap: int) -> Integers:
    gaps = np.flatnonzero(np.diff(positions) > max_gap)
    return positions[: gaps[0] + 1] if len(gaps) else positions


class EbDecode(Blockwise):
    model_kinds = ("masked",)
    kinds_reason = "its routers"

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

    # `bound_to` loads these. LBS reads all masks, and LPS the open positions of one block.
    _readiness: Batched[Floats] = PrivateAttr()
    _is_final: Batched[Flags] = PrivateAttr()

    def decode(self, canvas: Canvas) -> Decoding:
        while canvas.has_masks():
            # The pass that chooses the next block also makes that block's first commits.
            masks = yield canvas.predict(refresh=self.needs_cache)
            block = yield from self.choose_block(canvas, masks)
            window = self.window(canvas, block)
            prediction = masks.at(block)
            while True:
                chosen = yield from self.settled(prediction, block)
                canvas.commit(chosen)
                if len(chosen) == len(prediction):  # the block is full
                    break
                prediction = yield canvas.predict(block, window=window)

    def choose_block(self, canvas: Canvas, masks: Prediction) -> Generator[Any, Any, Integers]:
        """The positions of the next block, which may have gaps."""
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
        if self.max_gap:
            block = before_first_gap(block, self.max_gap)
        return block if len(block) >= max(1, self.min_block) else fall_back

    def settled(self, prediction: Prediction, block: Integers) -> Generator[Any, Any, Prediction]:
        """The positions that are confident, or final by LPS; if there is none, the best one."""
        if len(prediction) == 1:
            return prediction
        score = prediction.score()
        is_chosen = score >= self.threshold
        if self.lps and np.count_nonzero(is_chosen) < len(prediction):
            is_final = yield from self._is_final.in_batch(prediction, block)
            is_chosen |= is_final & np.isfinite(score)
        return prediction[is_chosen] if np.count_nonzero(is_chosen) else prediction.best(1)

    def find_routers(self, card: "decoder_api.ModelCard", gen_length: int) -> dict[str, Any]:
        routers = {}
        if self.lbs:
            routers["lbs"] = decoder_api.find_router("lbs", self.routers, card, gen_length)
        if self.lps:
            routers["lps"] = decoder_api.find_router("lps", self.routers, card, gen_length)
        return routers

    def bound_to(self, model: "decoder_api.MaskedModel", gen_length: int) -> Self:
        routers = self.find_routers(model.card, gen_length)
        bound = self.model_copy()
        if self.lbs:
            bound._readiness = decoder_api.block_selector(routers["lbs"], model)
        if self.lps:
            threshold = self.lps_threshold
            bound._is_final = decoder_api.position_selector(routers["lps"], model, threshold)
        return bound
