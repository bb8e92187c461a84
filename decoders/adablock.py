"""AdaBlock (arXiv 2509.26432): a block ends at the most confident predicted delimiter."""

from typing import Literal

import numpy as np
from pydantic import Field

from dllm_bench.decoder_api import Canvas, Decoding, Prediction
from dllm_bench.decoders.blockwise import Blockwise


class AdaBlock(Blockwise):
    model_kinds = ("masked",)
    kinds_reason = "the blocks that it chooses itself"

    block_length: int = Field(32, ge=1)  # used when no delimiter is confident enough
    look_ahead: float = Field(0.25, gt=0, le=1)  # as a share of the canvas
    delimiter_threshold: float = Field(0.3, ge=0, le=1)
    threshold: float = Field(0.9, ge=0, le=1)
    delimiter_ids: list[int] | None = None  # None: every token that holds a line break
    refresh_commits: Literal["threshold", "first"] = "threshold"

    def decode(self, canvas: Canvas) -> Decoding:
        reach = max(1, int(self.look_ahead * canvas.length))
        while canvas.has_masks():
            # The pass that chooses the next block also makes that block's first commits.
            wanted = canvas.masks()[: max(reach, self.block_length)]
            ahead = yield canvas.predict(wanted, refresh=self.needs_cache)
            prediction = ahead[: self.next_block_length(canvas, ahead[:reach])]
            block = prediction.positions
            if self.needs_cache and self.refresh_commits == "first":
                canvas.commit(prediction[:1])
            else:
                canvas.commit(prediction.at_least(self.threshold))
            while canvas.has_masks(block):
                prediction = yield canvas.predict(block, window=self.window(canvas, block))
                canvas.commit(prediction.at_least(self.threshold))

    def next_block_length(self, canvas: Canvas, ahead: Prediction) -> int:
        is_delimiter = [self.is_delimiter(canvas, token) for token in ahead.tokens.tolist()]
        confidence = np.where(is_delimiter, ahead.confidence, -1.0)
        if confidence.max() < self.delimiter_threshold:
            return self.block_length
        return int(confidence.argmax()) + 1

    def is_delimiter(self, canvas: Canvas, token: int) -> bool:
        if self.delimiter_ids is None:
            return "\n" in canvas.token_text(token)
        return token in self.delimiter_ids
