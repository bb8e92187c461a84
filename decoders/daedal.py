"""DAEDAL (arXiv 2508.00819): start with a short canvas, and add masks where it needs room."""

import numpy as np
from pydantic import Field

from dllm_bench.decoder_api import Canvas, Decoder, Decoding, Prediction


class Daedal(Decoder):
    model_kinds = ("masked",)
    kinds_reason = "its growing canvas"

    initial_length: int = Field(64, ge=1)
    block_length: int = Field(32, ge=1)
    threshold: float = Field(0.9, ge=0, le=1)
    insert_below: float = Field(0.1, ge=0, le=1)
    grow_by: int = Field(8, ge=1)
    end_window: int = Field(32, ge=1)
    start_end_score: float = Field(0.5, ge=0, le=1)
    insert_end_score: float = Field(0.9, ge=0, le=1)

    def decode(self, canvas: Canvas) -> Decoding:
        # First find a length at which the model expects its answer to end.
        canvas.truncate(min(self.initial_length, canvas.max_length))
        prediction = yield canvas.predict()
        while self.needs_room(canvas, prediction, self.start_end_score):
            self.insert(canvas, canvas.length, self.grow_by)
            prediction = yield canvas.predict()
        end = canvas.length
        self.insert(canvas, end, self.end_window // 2)
        canvas.commit((range(end, canvas.length), canvas.end_ids[0]))

        # Then fill it, and widen it wherever the model is lost.
        while canvas.has_masks():
            prediction = yield canvas.predict(committed=True)
            block = next(filter(canvas.has_masks, canvas.blocks(self.block_length)))
            masks = prediction.at(canvas.masks(block))
            count = max(1, int(np.count_nonzero(masks.score() > self.threshold)))
            canvas.commit(masks.best(count))
            left = masks.at(canvas.masks(block))
            if len(left) and self.needs_room(canvas, prediction, self.insert_end_score):
                least = left.confidence.argmin()
                if left.confidence[least] < self.insert_below:
                    self.insert(canvas, int(left.positions[least]) + 1, self.grow_by - 1)
        canvas.record("canvas_length", canvas.length)

    def needs_room(self, canvas: Canvas, prediction: Prediction, enough: float) -> bool:
        """Whether the canvas can grow, and its last predicted end tokens are too few or unsure."""
        confidence = prediction.confidence[prediction.tokens == canvas.end_ids[0]]
        end_score = confidence[-self.end_window :].sum() / self.end_window
        return end_score < enough and canvas.length < canvas.max_length

    def insert(self, canvas: Canvas, position: int, count: int) -> None:
        """What would pass the longest canvas is lost."""
        count = min(count, canvas.max_length - position)
        if count:
            canvas.truncate(min(canvas.length, canvas.max_length - count))
            canvas.insert(position, count)
