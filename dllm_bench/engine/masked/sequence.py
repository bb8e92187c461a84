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
from dllm_bench.models.segment import Segment, wanted_rows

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
        # The engine's sampling and the decoder's own choices draw from separate streams.
        item_random = np.random.default_rng(seed_from(settings.seed, prompt.id))
        self.sampling, decoder_random = item_random.spawn(2)
        self.canvas = Canvas(
            length=settings.gen_length,
            mask_id=card.mask_id,
            end_ids=card.end_ids,
            random=decoder_random,
            token_text=card.codec.token_text,
            item=prompt.id,
            vocabulary=card.vocabulary,
            prompt_ids=read_only(self.prompt_ids.copy()),
            shift=card.shift,
            revises=decoder.revises,
        )
        self._network = model.network
        self._is_our_network = card.has_cache
        self._shift = card.shift
        self._offset = len(self.prompt_ids)  # the index of position 0
        self._cache_length = 0
        self._candidates = 0
        self._shadows = 0
        self.call: Call | None = None  # a batched call whose result the decoder waits for
        self._calls = 0  # since the last pass

    def receive(self, result: object) -> None:
        """Send the decoder the result of its batched call."""
        self.call = None
        self._take_turn(self._resume, result)

    def release(self) -> None:
        super().release()
        self.plan = PassPlan([], [])

    def trace_plan(self) -> PassPlan:
        """The requested pass, for every masked position that it could predict."""
        request = self.request
        masks = self.canvas.masks()
        computed = self._computed(request)
        is_computed = np.isin(self._offset + masks, computed)
        has_output = np.isin(self._outputs(masks), computed)
        seen = masks[is_computed & has_output]
        if not len(seen):
            return PassPlan([], [seen])
        # A trace shows the canvas as it is, so one empty candidate replaces the request's.
        candidates = None if request.candidates is None else [Placed(NOTHING, NOTHING)]
        window = None if request.window is None else computed - self._offset
        return self._plan(replace(request, positions=seen, window=window, candidates=candidates))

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
        for segment in self.plan.segments:
            self.computed_positions += len(segment.tokens)
        if request.candidates:
            self._candidates += len(request.candidates)
        if request.shadows:
            self._shadows += len(request.shadows.positions)

    def _extra_counts(self) -> dict[str, Any]:
        return {
            "candidates": self._candidates,
            "shadows": self._shadows,
            "remasked": self.canvas.remasked,
            "edits": self.canvas.edits,
        }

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
            self.cache = self._network.new_cache(length)
            self._cache_length = length
        self.plan = self._plan(request)

    def _outputs(self, positions: Integers) -> Integers:
        """The indices of the outputs that predict these positions."""
        return self._offset + positions - self._shift

    def _computed(self, request: Request) -> Integers:
        """The indices that the pass runs. A shifted model adds the one before each prediction."""
        if request.window is None:
            return np.arange(self._offset + self.canvas.length)
        if not self._shift:
            return self._offset + request.window
        wanted = request.positions
        if request.shadows:
            wanted = np.append(wanted, request.shadows.positions)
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
            is_contiguous = computed[-1] - computed[0] + 1 == len(computed)
            scattered = None if is_contiguous else computed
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
        """The request's rule as a matrix of tokens by keys."""
        shadows = request.shadows.positions if request.shadows else NOTHING

        def described(real: Integers, shape: tuple[int, int]) -> Tokens:
            numbers = np.append(np.full(len(real), -1), np.arange(len(shadows)))
            positions = np.append(real - self._offset, shadows)
            return Tokens(read_only(positions.reshape(shape)), read_only(numbers.reshape(shape)))

        assert request.sees
        query = described(computed, (-1, 1))
        key = described(np.arange(keys), (1, -1))
        seen = np.asarray(request.sees(query, key))
        if seen.dtype != bool:
            raise DecodeError("its attention rule must return true or false for each pair")
        shape = (query.position.size, key.position.size)
        visible = np.broadcast_to(seen, shape) & (key.position < self.canvas.length)
        sees_any = visible.any(axis=1)
        if not sees_any.all():
            blind = query.position[~sees_any][0, 0]
            raise DecodeError(f"its attention rule lets position {blind} see nothing")
        return visible

    def _plan_candidates(
        self, request: Request, candidates: list[Placed], whole: Integers, computed: Integers
    ) -> PassPlan:
        parts = []
        segments = []
        for candidate in candidates:
            tokens = whole.copy()
            tokens[self._offset + candidate.positions] = candidate.tokens
            masks_left = read_only(np.setdiff1d(request.positions, candidate.positions))
            parts.append(masks_left)
            if len(masks_left):
                rows = computed.searchsorted(self._outputs(masks_left))
                segments.append(Segment(tokens[computed], rows))
        if request.window is not None:
            segments = [self._over_one_cache(segments, computed)]
        return PassPlan(segments, parts, whole[self._offset :])

    def _over_one_cache(self, candidates: list[Segment], computed: Integers) -> Segment:
        """All candidates read one cache. None writes to it, and none sees another."""
        tokens = np.concatenate([candidate.tokens for candidate in candidates])
        sees_cached = np.arange(self._cache_length) < self._offset + self.canvas.length
        sees_cached[computed] = False
        candidate_of_token = np.arange(len(candidates)).repeat(len(computed))
        sees_computed = candidate_of_token[:, None] == candidate_of_token
        return Segment(
            tokens,
            np.concatenate(wanted_rows(candidates)),
            cache=self.cache,
            scattered=np.tile(computed, len(candidates)),
            extra=len(tokens),
            visible=np.hstack([np.tile(sees_cached, (len(tokens), 1)), sees_computed]),
        )
