"""d2Cache (arXiv 2509.23094): compute only the likely next masks and the most attended tokens."""

from itertools import pairwise
from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import Field

from dllm_bench.decoder_api import (
    Attention,
    Canvas,
    Decoder,
    Decoding,
    Floats,
    Integers,
    Prediction,
    Request,
)

if TYPE_CHECKING:
    from torch import Tensor

    from dllm_bench.decoder_api import Layers


def rollout(layers: "Layers") -> "Tensor":
    """Each position's influence: its column's sum in the product of the layers' attention.

    In each layer, a computed position keeps half of its influence and hands half to its keys.
    """
    influence = None
    for weights in reversed(layers):
        if influence is None:
            influence = weights.new_ones(weights.shape[1])
        handed = influence[layers.query_columns] / 2
        influence = influence.index_add(0, layers.query_columns, -handed) + handed @ weights
    assert influence is not None
    return influence


class D2Cache(Decoder):
    model_kinds = ("masked",)
    kinds_reason = "its cache of the whole canvas"

    block_length: int | None = Field(None, ge=1)
    candidates: int = Field(32, ge=1)
    sigma: float = Field(10, gt=0)
    rollout_share: float = Field(0.1, ge=0, le=1)
    fill_gap: int = Field(0, ge=0)
    rank: Literal["certainty", "confidence"] = "certainty"
    tokens_per_pass: int = Field(1, ge=1)
    threshold: float | None = Field(None, ge=0, le=1)

    def decode(self, canvas: Canvas) -> Decoding:
        prediction = yield canvas.predict(refresh=True, attention=Attention())
        first_confidence = prediction.confidence
        window = None
        for block in canvas.blocks(self.block_length):
            while canvas.has_masks(block):
                if window is not None:
                    prediction = yield self.request(canvas, block, window)
                masks_before = len(canvas.masks(block))
                chosen = self.choose(canvas, prediction.at(block))
                canvas.commit(chosen)
                prior = self.density(canvas) * first_confidence
                likely = self.likely_next(canvas, block, masks_before, prior)
                window = np.union1d(chosen.positions, likely)
                window = np.union1d(window, self.most_attended(prediction, window))
                window = self.without_gaps(window)

    def request(self, canvas: Canvas, block: range, window: Integers) -> Request:
        wanted = np.intersect1d(window, canvas.masks(block))
        if not len(wanted):  # only in a new block, where the authors' code would commit blindly
            wanted = canvas.masks(block)[: self.candidates]
        return canvas.predict(wanted, window=np.union1d(window, wanted), attention=Attention())

    def choose(self, canvas: Canvas, prediction: Prediction) -> Prediction:
        score = prediction.score()
        if self.rank == "certainty":
            score = score * self.density(canvas)[prediction.positions]
        count = self.tokens_per_pass
        if self.threshold is not None:
            count = max(count, int(np.count_nonzero(score >= self.threshold)))
        return prediction[np.argsort(-score, kind="stable")[:count]]

    def density(self, canvas: Canvas) -> Floats:
        """The share of filled positions around each position, under Gaussian weights."""
        length = canvas.length
        is_filled = canvas.tokens != canvas.mask_id
        extended = np.concatenate([np.ones(length), is_filled, np.full(length, is_filled[-1])])
        weights = np.exp(-0.5 * (np.arange(-length, length + 1) / self.sigma) ** 2)
        return np.convolve(extended, weights / weights.sum(), "valid")

    def likely_next(self, canvas: Canvas, block: range, span: int, prior: Floats) -> Integers:
        """The best masks, the block's first, up to the end of the `span` that holds enough."""
        masks = canvas.masks()
        if len(masks) >= self.candidates:
            last = masks[self.candidates - 1]
            masks = masks[masks < (last // span + 1) * span]
        order = np.lexsort((-prior[masks], masks >= block.stop))
        return masks[order[: self.candidates]]

    def most_attended(self, prediction: Prediction, window: Integers) -> Integers:
        """Of the positions outside the window, those that hold `rollout_share` of the influence."""
        attention = prediction.attention
        is_outside = ~np.isin(attention.keys, window)
        influence = attention.reduce(rollout)[is_outside]
        order = np.argsort(-influence, kind="stable")
        held = influence[order].cumsum()
        count = np.count_nonzero(held <= self.rollout_share * held.max(initial=0))
        return attention.keys[is_outside][order[: max(1, count)]]

    def without_gaps(self, window: Integers) -> Integers:
        gaps = [np.arange(a, b) for a, b in pairwise(window) if 1 < b - a <= self.fill_gap]
        return np.unique(np.concatenate([window, *gaps]))

    @property
    def needs_cache(self) -> bool:
        return True
