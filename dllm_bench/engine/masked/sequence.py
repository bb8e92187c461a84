"""An item on a masked model: its canvas, the plan of its next pass, and its batched calls."""

from collections.abc import Callable
from statistics import fmean
from typing import Any

import numpy as np

from dllm_bench.engine.batched import Call
from dllm_bench.engine.counts import PassRecord
from dllm_bench.engine.decoder import Decoder, Decoding
from dllm_bench.engine.guards import read_only
from dllm_bench.engine.masked.attention import AttentionWatch
from dllm_bench.engine.masked.canvas import Canvas
from dllm_bench.engine.masked.features import FeatureReuse
from dllm_bench.engine.masked.plan import NO_PLAN, PassPlan, Planner
from dllm_bench.engine.masked.planner import MaskedPlanner
from dllm_bench.engine.masked.request import Request
from dllm_bench.engine.results import UNSEEN, Prompt
from dllm_bench.engine.sequence import Sequence
from dllm_bench.engine.settings import EngineSettings
from dllm_bench.errors import DecodeError
from dllm_bench.hashing import seed_from
from dllm_bench.models.model import MaskedModel
from dllm_bench.models.segment import Segment

MAX_CALLS_BETWEEN_PASSES = 10_000


class MaskedSequence(Sequence):
    canvas: Canvas
    request: Request
    plan: PassPlan  # for `request`
    _decoder: Decoder

    def __init__(
        self,
        prompt: Prompt,
        model: MaskedModel,
        decoder: Decoder,
        settings: EngineSettings,
        trace: bool,
    ) -> None:
        card = model.card
        self._model = model
        self._decoder = decoder
        # The engine's sampling and the decoder's own choices draw from separate streams.
        item_random = np.random.default_rng(seed_from(settings.seed, prompt.id))
        self.sampling, decoder_random = item_random.spawn(2)
        canvas = self._new_canvas(
            length=settings.gen_length,
            mask_id=card.mask_id,
            end_ids=card.end_ids,
            random=decoder_random,
            token_text=card.codec.token_text,
            encode=card.codec.tokenize,
            item=prompt.id,
            vocabulary=card.vocabulary,
            prompt_ids=read_only(np.array(prompt.token_ids, dtype=np.int64)),
            layers=model.layers,
            shift=card.shift,
            revises=decoder.revises,
        )
        super().__init__(prompt, card, decoder, canvas, settings.stop_at_eos, trace)
        self.planner = self._new_planner()
        self.call: Call | None = None  # a batched call whose result the decoder waits for
        self._calls = 0  # since the last pass

    def receive(self, result: object) -> None:
        """Send the decoder the result of its batched call."""
        self.call = None
        self._take_turn(self._resume, result)

    def close(self, plan: PassPlan) -> None:
        """Once the decoder has made its next request, count and free a pass's attention."""
        for segment in plan.segments:
            if isinstance(segment.watch, AttentionWatch):
                self.counts.other_flops += segment.watch.flops
                segment.watch.release()

    def release(self) -> None:
        self.planner.release()
        self.plan = NO_PLAN

    def _new_canvas(self, **fields: Any) -> Canvas:
        return Canvas(**fields)

    def _new_planner(self) -> Planner:
        return MaskedPlanner(self._model, self.canvas, self._decoder.max_seconds_between_passes)

    @property
    def _decode(self) -> Callable[[Canvas], Decoding]:
        return self._decoder.decode

    def _handle(self, request: object) -> None:
        if not isinstance(request, Call):
            super()._handle(request)
            return
        if not self.counts.records:
            raise DecodeError("it made a batched call before its first pass")
        self._calls += 1
        if self._calls > MAX_CALLS_BETWEEN_PASSES:
            raise DecodeError("it is in a loop that never yields a request")
        self.counts.other_flops += request.flops
        self.call = request

    def _accept(self, request: object) -> None:
        if not isinstance(request, Request):
            raise DecodeError(
                "it must yield the result of canvas.predict(...), and use `yield from` for a "
                "generator"
            )
        if request.canvas_form != self.canvas.form:
            raise DecodeError("it grew or cut the canvas between making a request and yielding it")
        self._calls = 0
        self.plan = NO_PLAN  # which would keep a cache alive while the planner makes another
        self.plan = self.planner.plan(request)

    def _pass_record(self) -> PassRecord:
        request = self.request
        positions = 0
        flops = 0
        for segment in self.plan.segments:
            segment_positions, segment_flops = self._cost(segment)
            positions += segment_positions
            flops += segment_flops
            self.has_left_graphs |= segment.is_open
        candidates = len(request.candidates) if request.candidates else 0
        shadows = (
            sum(len(part.positions) for part in self.plan.parts[1::2]) if request.shadows else 0
        )
        return PassRecord(
            self.plan.kind, positions, flops, candidates, shadows, self._live_blocks()
        )

    def _cost(self, segment: Segment) -> tuple[int, int]:
        """Positions and FLOPs. With a cache of features, the positions are the mean layer's."""
        counter: Any = self._model.flops
        if not isinstance(segment.reuse, FeatureReuse):
            return len(segment.tokens), counter(segment, self.planner.cache_length)
        segment.reuse.check()
        work = list(segment.reuse.work.values())
        return round(fmean(computed for _, computed in work)), counter.reusing(segment, work)

    def _live_blocks(self) -> int:
        return 0

    def _note_commits(self) -> None:
        if self.tracer:
            tokens = self.canvas.tokens
            self.tracer.follow(self.canvas.insertions)
            self.tracer.record(np.where(tokens == self.canvas.mask_id, UNSEEN, tokens))

    def _extra_counts(self) -> dict[str, Any]:
        return {"remasked": self.canvas.remasked, "edits": self.canvas.edits}
