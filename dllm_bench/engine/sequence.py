"""One item in flight: its canvas, its decoder's generator, its cache and its counters."""

from collections import Counter

import numpy as np
from torch import Tensor

from dllm_bench.decoders.base import Decoder, Decoding
from dllm_bench.engine.canvas import Canvas, Request
from dllm_bench.engine.prediction import Integers, Prediction
from dllm_bench.engine.results import Generation, Job
from dllm_bench.engine.settings import EngineSettings
from dllm_bench.engine.tracer import Tracer
from dllm_bench.errors import DecodeError, first_line
from dllm_bench.hashing import seed_from
from dllm_bench.models.hardware import is_out_of_memory
from dllm_bench.models.masked import MaskedModel
from dllm_bench.models.segment import Segment


class Sequence:
    request: Request
    _decoding: Decoding

    def __init__(
        self, job: Job, model: MaskedModel, decoder: Decoder, settings: EngineSettings, trace: bool
    ) -> None:
        self.job, self._model, self._decoder, self._settings = job, model, decoder, settings
        self.sampling, choices = np.random.default_rng(seed_from(settings.seed, job.id)).spawn(2)
        self.canvas = Canvas(settings.gen_length, model.card.mask_id, model.card.end_ids, choices)
        self.tracer = Tracer(self.canvas) if trace else None
        self.is_done = False
        self.seconds = self.decode_seconds = self.model_seconds = 0.0
        self._prompt = np.asarray(job.prompt_ids, dtype=np.int64)
        self._cache: Tensor | None = None
        self._passes: Counter[str] = Counter()
        self._computed_positions = self._idle_passes = 0

    def advance(self, prediction: Prediction | None) -> None:
        """Give the decoder its prediction (None to start it), and take its next request."""
        try:
            self._advance(prediction)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            cause = error if isinstance(error, DecodeError) else first_line(error)
            name = type(self._decoder).__name__
            raise DecodeError(f"The decoder {name} failed: {cause}.") from error

    def _advance(self, prediction: Prediction | None) -> None:
        committed_before = self.canvas.committed
        try:
            if prediction is None:
                self._decoding = self._decoder.decode(self.canvas)
                request = next(self._decoding)
            else:
                self._passes[self.request.kind] += 1
                self._computed_positions += len(self._span())
                request = self._decoding.send(prediction)
        except StopIteration:
            if left := len(self.canvas.masks()):
                raise DecodeError(f"it ended with {left} positions still masked") from None
            self.is_done = True
            return
        if self._settings.stop_at_eos and self.canvas.answer_is_final():
            self.is_done = True
            return
        if not isinstance(request, Request):
            raise DecodeError("it must yield the result of canvas.predict(...)")
        if request.kind == "cached" and self._cache is None:
            raise DecodeError("it asked for a window before any pass with refresh=True")
        if prediction is not None:
            self._note_progress(self.canvas.committed > committed_before)
        self.request = request

    def _note_progress(self, progressed: bool) -> None:
        self._idle_passes = 0 if progressed else self._idle_passes + 1
        if self._idle_passes > self._decoder.max_idle_passes(self.canvas.length):
            raise DecodeError(f"it made no progress in {self._idle_passes} passes")

    def _span(self) -> range:
        """The part of prompt plus canvas that the requested pass computes."""
        offset, window = len(self._prompt), self.request.window
        if window is None:
            return range(offset + self.canvas.length)
        # On a shifted model the window's first position is read from the output before it.
        first_output = int(self.request.positions[0]) - self._model.card.shift
        return range(offset + min(window.start, first_output), offset + window.stop)

    def segment(self, positions: Integers) -> Segment:
        """The requested pass, with the logits of `positions` as its output."""
        tokens = np.concatenate([self._prompt, self.canvas.tokens])
        if self.request.kind == "refresh" and self._cache is None:
            self._cache = self._model.network.new_cache(len(tokens))
        span = self._span()
        return Segment(
            tokens[span.start : span.stop],
            rows=self._outputs(positions) - span.start,
            start=span.start,
            cache=None if self.request.kind == "full" else self._cache,
        )

    def visible_masks(self) -> Integers:
        """Every masked position that the requested pass could predict."""
        masks, span = self.canvas.masks(), self._span()
        in_span = (self._outputs(masks) >= span.start) & (len(self._prompt) + masks < span.stop)
        return masks[in_span]

    def _outputs(self, positions: Integers) -> Integers:
        return len(self._prompt) + positions - self._model.card.shift

    def result(self) -> Generation:
        card, tokens = self._model.card, self.canvas.tokens
        answer_tokens = self.canvas.answer_length()
        token_ids = np.where(tokens == card.mask_id, card.end_ids[0], tokens).tolist()
        return Generation(
            text=card.codec.decode(token_ids[:answer_tokens]),
            token_ids=token_ids,
            prompt_ids=self._prompt.tolist(),
            answer_tokens=answer_tokens,
            committed_tokens=self.canvas.committed,
            passes=self._passes.total(),
            passes_by_kind=dict(self._passes),
            computed_positions=self._computed_positions,
            seconds=self.seconds,
            decode_seconds=self.decode_seconds,
            model_seconds=self.model_seconds,
            trace=self.tracer.finish() if self.tracer else None,
        )
