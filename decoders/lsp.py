"""Longest Stable Prefix (arXiv 2603.05454): commit a prefix that ends at a natural boundary."""

import math
import string
import unicodedata
from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from dllm_bench.decoder_api import Canvas, Decoder, Decoding, Floats, Integers, Prediction


def reachable_lengths(margins: Floats) -> Integers:
    """Every length that a prefix with all margins above some threshold can have, in O(N)."""
    minima = np.minimum.accumulate(margins)
    falls_after = np.append(minima[1:] < minima[:-1], True)
    return np.flatnonzero(falls_after) + 1


def is_delimiter(text: str) -> bool:
    last = text.rstrip(" \t")[-1:]
    if not last:
        return False
    return last in f"\n\r{string.punctuation}" or unicodedata.category(last).startswith("P")


class Lsp(Decoder):
    version: ClassVar[int] = 2
    model_kinds = ("masked",)
    kinds_reason = "the prefixes that it chooses over the whole canvas"

    min_share: float = Field(0.25, gt=0, le=1)
    max_share: float = Field(0.5, gt=0, le=1)
    min_margin: float = Field(2.0, ge=0)  # not in the paper; 0 follows its text exactly
    when_unreachable: Literal["shorter", "lower_bound"] = "shorter"
    snap: bool = True
    snap_window: int = Field(16, ge=0)
    min_length: int = Field(1, ge=1)
    without_delimiter: Literal["min_length", "candidate"] = "min_length"
    fixed_length: int | None = Field(None, ge=1)
    scattered: bool = False
    cache: Literal["prefix", "none"] = "prefix"

    def decode(self, canvas: Canvas) -> Decoding:
        window = None
        while canvas.has_masks():
            refresh = self.needs_cache and window is None
            prediction = yield canvas.predict(refresh=refresh, window=window)
            length = self.prefix_length(canvas, prediction)
            if self.scattered:
                canvas.commit(prediction.best(length, "logit_margin"))
            else:
                canvas.commit(prediction[:length])
            if self.needs_cache:
                # The next pass runs these tokens again: this one saw masks in their place.
                window = range(prediction.positions[0], canvas.length)

    def prefix_length(self, canvas: Canvas, prediction: Prediction) -> int:
        if self.fixed_length:
            return self.fixed_length
        length = self.stable_length(prediction.score("logit_margin"))
        return self.snapped(canvas, prediction.tokens[:length]) if self.snap else length

    def stable_length(self, margins: Floats) -> int:
        """The longest prefix that a threshold on the margins gives within the allowed share."""
        lengths = reachable_lengths(margins)
        length = int(lengths[lengths <= self.max_share * len(margins)].max(initial=1))
        if self.when_unreachable == "lower_bound":
            length = max(length, math.ceil(self.min_share * len(margins)))
        if self.min_margin:
            above_floor = int((np.minimum.accumulate(margins) > self.min_margin).sum())
            length = min(length, max(1, above_floor))
        return length

    def snapped(self, canvas: Canvas, tokens: Integers) -> int:
        """The length up to the last delimiter or end token within the snap window."""
        shortest = max(1, len(tokens) - self.snap_window)
        for length in reversed(range(shortest, len(tokens) + 1)):
            token = int(tokens[length - 1])
            if token in canvas.end_ids or is_delimiter(canvas.token_text(token)):
                return max(length, self.min_length)
        if self.without_delimiter == "candidate":
            return max(len(tokens), self.min_length)
        return self.min_length

    @model_validator(mode="after")
    def _shares_in_order(self) -> Self:
        if self.min_share > self.max_share:
            raise ValueError("min_share is above max_share")
        return self

    @property
    def needs_cache(self) -> bool:
        return self.cache != "none"
