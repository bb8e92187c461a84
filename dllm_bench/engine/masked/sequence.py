"""An item on a masked model: its canvas, its cache, and the segments that each request means."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dllm_bench.engine.arrays import Flags, Integers
from dllm_bench.engine.batched import Call
from dllm_bench.engine.decoder import Decoder, Decoding
from dllm_bench.engine.guards import read_only
from dllm_bench.engine.masked.canvas import Canvas
from dllm_bench.engine.masked.request import BlindShadows, Placed, Request, Tokens
from dllm_bench.engine.results import UNSEEN, Prompt
from dllm_bench.engine.sequence import Sequence
from dllm_bench.engine.settings import EngineSettings
from dllm_bench.errors import DecodeError
from dllm_bench.hashing import seed_from
from dllm_bench.models.model import MaskedModel
from dllm_bench.models.segment import Segment

NOTHING = np.zeros(0, dtype=np.int64)
MAX_CALLS_BETWEEN_PASSES = 10_000


class PassPlan(NamedTuple):
    segments: list[Segment]
    parts: list[Integers]  # the positions of each prediction of the reply, in the order of the rows
    canvas: Integers = NOTHING  # its tokens, as the pass sees them


class MaskedSequence(Sequence):
    """Here, indices count from the prompt's first token, and positions from the canvas's."""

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
        super().__init__(prompt, card, decoder, settings, trace)
        self.sampling, choices = np.random.default_rng(seed_from(settings.seed, prompt.id)).spawn(2)
        self.canvas = Canvas(
            settings.gen_length,
            card.mask_id,
            card.end_ids,
            choices,
            card.codec.token_text,
            prompt.id,
            card.vocabulary,
            read_only(self.prompt_ids.copy()),
            card.shift,
            decoder.revises,
        )
        self._network, self._shift, self._offset = model.network, card.shift, len(self.prompt_ids)
        self._is_our_network = card.has_cache
        self._cache_length = self._candidates = self._shadows = 0
        self.call: Call | None = None  # a batched call whose result the decoder waits for
        self._calls = 0  # since the last pass

    def receive(self, result: object) -> None:
        """Send the decoder the result of its batched call."""
        self.call = None
        with self._decoders_turn():
            self._resume(result)

    def release(self) -> None:
        super().release()
        self.plan = PassPlan([], [])

    def trace_plan(self) -> PassPlan:
        """The requested pass, for every masked position that it could predict."""
        request, masks = self.request, self.canvas.masks()
        computed = self._computed(request)
        seen = masks[
            np.isin(self._outputs(masks), computed) & np.isin(self._offset + masks, computed)
        ]
        if not len(seen):
            return PassPlan([], [seen])
        as_it_is = None if request.candidates is None else [Placed(NOTHING, NOTHING)]
        window = None if request.window is None else computed - self._offset
        return self._plan(replace(request, positions=seen, window=window, candidates=as_it_is))

    @property
    def _decode(self) -> Callable[[Canvas], Decoding]:
        return self._decoder.decode

    def _handle(self, request: object) -> None:
        if not isinstance(request, Call):
            super()._handle(request)
            return
        if not self.passes:
            raise DecodeError("it made a batched call before its first pass")
        self._calls += 1
        if self._calls > MAX_CALLS_BETWEEN_PASSES:
            raise DecodeError("it is in a loop that never yields a request")
        self.call = request

    def _record_pass(self) -> None:
        self._calls = 0
        if self.tracer:
            tokens = self.canvas.tokens
            self.tracer.record(np.where(tokens == self.canvas.mask_id, UNSEEN, tokens))

    def _count_pass(self) -> None:
        request = self.request
        self.passes[request.kind] += 1
        self.computed_positions += sum(len(segment.tokens) for segment in self.plan.segments)
        self._candidates += len(request.candidates or ())
        self._shadows += len(request.shadows.positions) if request.shadows else 0

    def _extra_counts(self) -> dict[str, Any]:
        counts = {"candidates": self._candidates, "shadows": self._shadows}
        return counts | {"remasked": self.canvas.remasked, "edits": self.canvas.edits}

    def _accept(self, request: object) -> None:
        if not isinstance(request, Request):
            raise DecodeError(
                "it must yield the result of canvas.predict(...), and use `yield from` for a "
                "generator"
            )
        if request.canvas_length != self.canvas.length:
            raise DecodeError("it cut the canvas between making a request and yielding it")
        self._prepare(request)

    def _prepare(self, request: Request) -> None:
        if request.kind == "cached" and self.cache is None:
            raise DecodeError("it asked for a window before any pass with refresh=True")
        if (request.sees or request.hidden) and not self._is_our_network:
            raise DecodeError(
                "a Hugging Face masked LM has no shadows, attention rules or hidden states"
            )
        length = self._offset + self.canvas.length
        if request.kind == "refresh" and (self.cache is None or length != self._cache_length):
            self.release()
            self.cache, self._cache_length = self._network.new_cache(length), length
        self.plan = self._plan(request)

    def _outputs(self, positions: Integers) -> Integers:
        return self._offset + positions - self._shift

    def _computed(self, request: Request) -> Integers:
        """On a shifted model, the position before each wanted one is computed too."""
        if request.window is None:
            return np.arange(self._offset + self.canvas.length)
        if not self._shift:
            return self._offset + request.window
        wanted = np.append(
            request.positions, request.shadows.positions if request.shadows else NOTHING
        )
        return np.union1d(self._offset + request.window, self._outputs(wanted))

    def _plan(self, request: Request) -> PassPlan:
        canvas = self.canvas.tokens
        whole = np.concatenate([self.prompt_ids, canvas])
        computed = self._computed(request)
        if request.candidates is not None:
            return self._plan_candidates(request, request.candidates, whole, computed)
        cache = None if request.kind == "full" else self.cache
        keys = len(whole) if cache is None else self._cache_length
        limits = self._attention_limits(request, computed, keys)
        tokens = whole if request.window is None else whole[computed]
        rows = computed.searchsorted(self._outputs(request.positions))
        shadows = request.shadows
        if shadows is None:
            is_run = computed[-1] - computed[0] + 1 == len(computed)
            scattered = None if is_run else computed
            segment = Segment(tokens, rows, int(computed[0]), cache, scattered, **limits)
            return PassPlan([segment], [request.positions], canvas)
        segment = Segment(
            np.concatenate([tokens, shadows.tokens]),
            np.concatenate([rows, self._shadow_rows(computed, shadows.positions)]),
            int(computed[0]),
            cache,
            scattered=np.concatenate([computed, self._offset + shadows.positions]),
            extra=len(shadows.positions),
            **limits,
        )
        return PassPlan([segment], [request.positions, shadows.positions], canvas)

    def _shadow_rows(self, computed: Integers, shadows: Integers) -> Integers:
        rows = np.arange(len(computed), len(computed) + len(shadows))
        if not self._shift:
            return rows
        # A run of shadows reads from itself, and its first one from the real token before it.
        follows = shadows == np.concatenate([[-2], shadows[:-1]]) + 1
        return np.where(follows, rows - self._shift, computed.searchsorted(self._outputs(shadows)))

    def _attention_limits(self, request: Request, computed: Integers, keys: int) -> dict[str, Any]:
        """The fields of a segment that say who sees whom."""
        length = self._offset + self.canvas.length
        is_cut = keys > length  # the canvas was cut after the cache was made
        if request.shadows and isinstance(request.sees, BlindShadows) and not is_cut:
            # This rule takes two numbers for each token, in place of a matrix.
            hidden = request.shadows.positions + (self._offset + request.sees.ahead)
            stops = np.full(len(computed) + len(hidden), keys)
            stops[len(computed) :] += len(hidden)
            hidden_key = np.full(len(stops), -1)
            hidden_key[len(computed) :] = np.where(hidden < keys, hidden, -1)
            return {"stops": stops, "hidden_key": hidden_key}
        if request.sees:
            return {"visible": self._visible(request, computed, keys)}
        return {"stops": np.full(len(computed), length)} if is_cut else {}

    def _visible(self, request: Request, computed: Integers, keys: int) -> Flags:
        shadows = request.shadows.positions if request.shadows else NOTHING

        def described(real: Integers, shape: tuple[int, int]) -> Tokens:
            numbers = np.append(np.full(len(real), -1), np.arange(len(shadows)))
            positions = np.append(real - self._offset, shadows)
            return Tokens(read_only(positions.reshape(shape)), read_only(numbers.reshape(shape)))

        assert request.sees
        query, key = described(computed, (-1, 1)), described(np.arange(keys), (1, -1))
        shape, seen = (query.position.size, key.position.size), np.asarray(request.sees(query, key))
        if seen.dtype != bool:
            raise DecodeError("its attention rule must return true or false for each pair")
        visible = np.broadcast_to(seen, shape) & (key.position < self.canvas.length)
        if not (sees_any := visible.any(axis=1)).all():
            blind = query.position[~sees_any][0, 0]
            raise DecodeError(f"its attention rule lets position {blind} see nothing")
        return visible

    def _plan_candidates(
        self, request: Request, candidates: list[Placed], whole: Integers, computed: Integers
    ) -> PassPlan:
        parts, segments = [], []
        for candidate in candidates:
            tokens = whole.copy()
            tokens[self._offset + candidate.positions] = candidate.tokens
            parts.append(read_only(np.setdiff1d(request.positions, candidate.positions)))
            if len(parts[-1]):
                rows = computed.searchsorted(self._outputs(parts[-1]))
                segments.append(Segment(tokens[computed], rows))
        if request.window is None:
            return PassPlan(segments, parts, whole[self._offset :])
        # All candidates read one cache. None writes to it, and none sees another.
        count, size = len(segments), len(computed)
        is_lent = np.arange(self._cache_length) < len(whole)
        is_lent[computed] = False
        own = np.arange(count).repeat(size)
        joined = Segment(
            np.concatenate([segment.tokens for segment in segments]),
            np.concatenate([segment.rows + at * size for at, segment in enumerate(segments)]),
            cache=self.cache,
            scattered=np.tile(computed, count),
            extra=count * size,
            visible=np.hstack([np.tile(is_lent, (count * size, 1)), own[:, None] == own]),
        )
        return PassPlan([joined], parts, whole[self._offset :])
