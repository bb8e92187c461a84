"""Prophet (arXiv 2508.19982): once the model is sure of the final answer, commit all the rest."""

import numpy as np
from pydantic import Field

from dllm_bench.decoder_api import Canvas, ConfigError, Decoding, Prediction
from dllm_bench.decoders.every_step import EveryStep

ANSWER_LENGTH = 5
PHASE_ENDS = (0.33, 0.67)  # as shares of the steps


class Prophet(EveryStep):
    model_kinds = ("masked",)
    kinds_reason = "its look at the answer's place in a later block"

    margins: list[float] = Field([7.5, 5.0, 2.5], min_length=3, max_length=3)
    margin_scale: float = Field(1, ge=0)
    answer_start: int | None = Field(None, ge=0)
    anchor: str | None = Field(None, min_length=1)
    anchor_ids: list[int] | None = Field(None, min_length=1)  # these replace the anchor's text
    anchor_start: int | None = None  # a negative one counts from the canvas's end

    def decode(self, canvas: Canvas) -> Decoding:
        answer_start = self.answer_start
        if self.anchor_start is not None:
            anchor_stop = self.write_anchor(canvas, self.anchor_start % canvas.length)
            if answer_start is None:
                answer_start = min(anchor_stop + 1, canvas.length - 1)
        canvas.record("exited_early", 0)
        schedule = self.every_step(canvas)
        for step, (block, count) in enumerate(schedule, start=1):
            prediction = yield canvas.predict(committed=True)
            start = answer_start
            if start is None:
                start = self.predicted_start(canvas, prediction)
            margin = prediction.logit_margin[start : start + ANSWER_LENGTH].mean()
            phase = sum(step / len(schedule) >= end for end in PHASE_ENDS)
            if margin >= self.margin_scale * self.margins[phase]:
                canvas.record("exited_early", 1)
                canvas.commit(prediction.at(canvas.masks()))
                return
            canvas.commit(prediction.at(canvas.masks(block)).best(count))

    def write_anchor(self, canvas: Canvas, start: int) -> int:
        """Returns the position after it."""
        tokens = self.anchor_ids or canvas.encode(self.anchor or "")
        positions = range(start, min(start + len(tokens), canvas.length))
        canvas.commit((positions, tokens[: len(positions)]))
        return positions.stop

    def predicted_start(self, canvas: Canvas, prediction: Prediction) -> int:
        """The final answer is taken to lie just before the first end token."""
        tokens = np.where(canvas.tokens == canvas.mask_id, prediction.tokens, canvas.tokens)
        end = np.flatnonzero(np.isin(tokens, canvas.end_ids)).min(initial=canvas.length)
        return max(0, int(end) - ANSWER_LENGTH)

    def check_length(self, gen_length: int) -> None:
        super().check_length(gen_length)
        if (self.anchor_start is not None) != bool(self.anchor or self.anchor_ids):
            raise ConfigError(
                "Set decoder.anchor_start together with decoder.anchor or anchor_ids."
            )
        for option in ("answer_start", "anchor_start"):
            start = getattr(self, option)
            if start is not None and not -gen_length <= start < gen_length:
                raise ConfigError(
                    f"decoder.{option}={start} is outside the canvas of gen_length={gen_length}. "
                    "Move it, or raise gen_length."
                )
