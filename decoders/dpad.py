"""DPad (arXiv 2508.14148): leave most of the masks after the block out of every pass."""

import math
from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import Field

from dllm_bench.decoder_api import Canvas, Decoder, Decoding, Integers

if TYPE_CHECKING:
    from torch import Generator


class DPad(Decoder):
    model_kinds = ("masked",)
    kinds_reason = "its choice among the masks of later blocks"

    block_length: int = Field(32, ge=1)
    window: int = Field(256, ge=2)
    sigmas: float = Field(4, ge=0)
    scale: float = Field(2, ge=0)
    dropout_seed: int = Field(0, ge=0, lt=2**63)
    threshold: float | None = Field(None, ge=0, le=1)
    cache: Literal["none", "prefix", "dual"] = "none"
    early_stop: bool = True

    def decode(self, canvas: Canvas) -> Decoding:
        import torch  # the authors draw with torch's generator

        generator = torch.Generator().manual_seed(self.dropout_seed)
        end_id = canvas.end_ids[0]
        for block in canvas.blocks(self.block_length):
            seen = np.concatenate([np.arange(block.stop), self.kept(canvas, block, generator)])
            window = None
            while canvas.has_masks(block):
                refresh = self.needs_cache and window is None
                prediction = yield canvas.predict(block, only=seen, refresh=refresh, window=window)
                if self.threshold is None:
                    canvas.commit(prediction.best(1))
                else:
                    canvas.commit(prediction.at_least(self.threshold))
                if refresh:
                    window = block if self.cache == "dual" else seen[block.start :]
            if self.early_stop and end_id in canvas.tokens[block]:
                canvas.commit((canvas.masks(), end_id))
                return

    def kept(self, canvas: Canvas, block: range, generator: "Generator") -> Integers:
        """The masks after the block that stay. Their chance falls with distance, as a Gaussian."""
        import torch

        window = min(self.window, canvas.length)
        draws = torch.rand(canvas.length - block.stop, generator=generator).numpy()[:window]
        deviations = self.sigmas * np.arange(len(draws)) / (window - 1)
        chances = self.scale * np.exp(-(deviations**2) / 2) / math.sqrt(math.tau)
        return block.stop + np.flatnonzero(draws < chances)

    @property
    def needs_cache(self) -> bool:
        return self.cache != "none"
