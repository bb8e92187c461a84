"""Plans the passes of a model whose positions all see each other, so that no cache is exact."""

from dataclasses import replace
from typing import Any

import numpy as np

from dllm_bench.engine.arrays import NOTHING, Flags, Integers
from dllm_bench.engine.guards import read_only
from dllm_bench.engine.masked.canvas import Canvas
from dllm_bench.engine.masked.features import Choice, FeatureReuse, choice_of
from dllm_bench.engine.masked.plan import Branch, Part, PassPlan, Planner, side_by_side
from dllm_bench.engine.masked.request import BlindShadows, Request, Tokens
from dllm_bench.errors import DecodeError
from dllm_bench.models.model import MaskedModel
from dllm_bench.models.segment import Segment

PLAIN_OPTIONS = {"refresh", "window", "candidates"}  # those that need nothing of our own network


def is_unbroken(indices: Integers) -> bool:
    return bool(indices[-1] - indices[0] + 1 == len(indices))


class MaskedPlanner(Planner):
    def __init__(self, model: MaskedModel, canvas: Canvas, max_seconds: float) -> None:
        """`max_seconds` is how long the decoder's own code may run inside a layer."""
        super().__init__(model, canvas)
        self._stored = NOTHING  # the index that each column of the cache belongs to
        self._insertions = 0  # the canvas's count when the cache was filled
        self._max_seconds = max_seconds
        self._features: dict[int, FeatureReuse] = {}  # the latest of each candidate, by its number
        self._features_form: object = None  # of the canvas and the pass that they were stored for

    def trace_plan(self, request: Request) -> PassPlan:
        """A pass over a cache of features changes it, so the trace's pass gets a copy."""
        plan = super().trace_plan(request)
        if request.recompute is None or not plan.segments:
            return plan
        first = next(n for n, each in enumerate(request.canvases()) if len(each.positions))
        reuse = self._features[first]
        copy = FeatureReuse(reuse.store.clone(), reuse.choices, self._max_seconds)
        return plan._replace(segments=[replace(plan.segments[0], reuse=copy)])

    def release(self) -> None:
        super().release()
        self._features = {}

    def _plan(self, request: Request) -> PassPlan:
        if not self._model.card.has_cache and request.options() - PLAIN_OPTIONS:
            raise DecodeError(
                "a Hugging Face masked LM has no shadows, attention rules or hidden states, and "
                "cannot serve `only`, `attention` or `recompute`"
            )
        if request.kind == "refresh":
            self._make_room(self._seen(request))
        if request.kind == "cached":
            self._check_cache(request)
        plan = self._lay_out(request)
        return plan if request.recompute is None else self._with_features(plan, request)

    def _with_features(self, plan: PassPlan, request: Request) -> PassPlan:
        """Each candidate has a cache of features. One that has nothing yet is computed in full."""
        assert request.recompute is not None
        positions = plan.segments[0].positions - self._offset
        form = (self._canvas.form, positions.tobytes())
        if form != self._features_form:
            self._features = {}
            self._features_form = form
        choices = [choice_of(recompute, positions) for recompute in request.recompute]
        in_full: list[Choice | None] = [None] * len(choices)
        running = [n for n, each in enumerate(request.canvases()) if len(each.positions)]
        network: Any = self._model.network
        segments = []
        for number, segment in zip(running, plan.segments, strict=True):
            if number in self._features:
                reuse = FeatureReuse(self._features[number].store, choices, self._max_seconds)
            else:
                store = network.new_features(len(positions))
                reuse = FeatureReuse(store, in_full, self._max_seconds)
            self._features[number] = reuse
            segments.append(replace(segment, reuse=reuse))
        is_partial = any(any(self._features[number].choices) for number in running)
        return PassPlan("cached" if is_partial else "refresh", segments, plan.parts)

    def _keys(self, request: Request) -> tuple[Integers, Integers]:
        seen = self._seen(request)
        if request.kind != "cached":
            return seen, np.arange(len(seen))
        columns = np.flatnonzero(np.isin(self._stored, seen))
        return self._stored[columns], columns

    def _make_room(self, stored: Integers) -> None:
        if self._cache is None or len(stored) != self.cache_length:
            self._cache = None  # so that two are never held
            self._cache = self._model.network.new_cache(len(stored))
            self.cache_length = len(stored)
        self._stored = stored
        self._insertions = len(self._canvas.insertions)

    def _check_cache(self, request: Request) -> None:
        if self._cache is None:
            raise DecodeError("it asked for a window before any pass with refresh=True")
        if self._insertions != len(self._canvas.insertions):
            raise DecodeError("it asked for a window after canvas.insert, without refresh=True")
        if not self._is_whole(self._stored):
            needed = self._computed(request) if request.only is None else self._seen(request)
            if not np.isin(needed, self._stored).all():
                raise DecodeError("it needs positions that the `only` of its last refresh left out")

    def _is_whole(self, indices: Integers) -> bool:
        """Whether no position is left out. A cache may be longer than a canvas that was cut."""
        length = self._offset + self._canvas.length
        return len(indices) >= length and indices[length - 1] == length - 1

    def _with_outputs(self, indices: Integers, request: Request) -> Integers:
        """A shifted model also needs the position before each one that it predicts."""
        if not self._canvas.shift:
            return indices
        wanted = request.positions
        if request.shadows:
            wanted = np.append(wanted, request.shadows.positions)
        return np.union1d(indices, self._outputs(wanted))

    def _seen(self, request: Request) -> Integers:
        """The indices that take part in the pass, be they computed or read from a cache."""
        if request.only is None:
            return np.arange(self._offset + self._canvas.length)
        return self._with_outputs(self._kept(request.only), request)

    def _computed(self, request: Request) -> Integers:
        if request.window is None:
            return self._seen(request)
        window = self._offset + request.window
        if request.only is not None:
            window = np.intersect1d(window, self._seen(request))
        return self._with_outputs(window, request)

    def _predictable(self, positions: Integers, computed: Integers) -> Integers:
        inside = positions[np.isin(self._offset + positions, computed)]
        return super()._predictable(inside, computed)

    def _lay_out(self, request: Request) -> PassPlan:
        computed = self._computed(request)
        keys = self._stored if request.kind == "cached" else computed
        shares_cache = request.kind == "cached" and request.candidates is not None
        if shares_cache:
            limits = {"visible": self._visible(request, computed, keys)}
        else:
            limits = self._attention_limits(request, computed, keys)
        segments: list[Segment] = []
        parts = []
        for candidate in request.canvases():
            whole = self._whole(candidate.written)
            canvas = whole[self._offset :]
            is_run = len(candidate.positions) > 0
            parts.append(Part(candidate.positions, canvas))
            if request.shadows:
                parts.append(Part(request.shadows.positions if is_run else NOTHING, canvas))
            if is_run:
                # Of a refresh's candidates, the first one's keys and values are stored.
                uses_cache = request.kind != "full" and not segments
                fields = (limits | self._cache_fields(computed)) if uses_cache else limits
                segments.append(
                    self._segment(request, candidate.positions, whole, computed, fields)
                )
        if shares_cache:
            branches = [self._branch(segment, computed) for segment in segments]
            segments = [side_by_side(branches, self._cache)]
        return PassPlan(request.kind, segments, parts, shares_cache)

    def _cache_fields(self, computed: Integers) -> dict[str, Any]:
        if self._stored[-1] == self.cache_length - 1:  # each index is its own column
            return {"cache": self._cache}
        return {"cache": self._cache, "columns": self._stored.searchsorted(computed)}

    def _segment(
        self,
        request: Request,
        wanted: Integers,
        whole: Integers,
        computed: Integers,
        fields: dict[str, Any],
    ) -> Segment:
        tokens = whole if len(computed) == len(whole) else whole[computed]
        rows = computed.searchsorted(self._outputs(wanted))
        start = int(computed[0])
        shadows = request.shadows
        if shadows is None:
            scattered = None if is_unbroken(computed) else computed
            return Segment(tokens, rows, start, scattered=scattered, **fields)
        return Segment(
            np.concatenate([tokens, shadows.tokens]),
            np.concatenate([rows, self._shadow_rows(computed, shadows.positions)]),
            start,
            scattered=np.concatenate([computed, self._offset + shadows.positions]),
            extra=len(shadows.positions),
            **fields,
        )

    def _shadow_rows(self, computed: Integers, shadows: Integers) -> Integers:
        rows = np.arange(len(computed), len(computed) + len(shadows))
        shift = self._canvas.shift
        if not shift:
            return rows
        # A run of shadows reads from itself, and its first one from the real token before it.
        follows = shadows == np.concatenate([[-2], shadows[:-1]]) + 1
        return np.where(follows, rows - shift, computed.searchsorted(self._outputs(shadows)))

    def _branch(self, segment: Segment, computed: Integers) -> Branch:
        """A candidate sees its own window in place of the stored one."""
        assert segment.visible is not None
        columns = self._stored.searchsorted(computed)
        sees_cached, sees_shadows = np.hsplit(segment.visible.copy(), [self.cache_length])
        sees_own = np.hstack([sees_cached[:, columns], sees_shadows])
        sees_cached[:, columns] = False
        return Branch(segment, sees_cached, sees_own)

    def _attention_limits(
        self, request: Request, computed: Integers, keys: Integers
    ) -> dict[str, Any]:
        """The fields of a segment that say who sees whom. A matrix is the last resort."""
        seen_keys = int(keys.searchsorted(self._offset + self._canvas.length))
        is_cut = seen_keys < len(keys)  # the canvas was cut after the cache was made
        has_gaps = request.only is not None and len(self._seen(request)) < seen_keys
        if request.shadows and isinstance(request.sees, BlindShadows) and not (is_cut or has_gaps):
            hidden = request.shadows.positions + (self._offset + request.sees.ahead)
            columns = keys.searchsorted(hidden)
            stops = np.full(len(computed) + len(hidden), len(keys))
            stops[len(computed) :] += len(hidden)
            hidden_key = np.full(len(stops), -1)
            is_a_key = keys.take(columns, mode="clip") == hidden
            hidden_key[len(computed) :] = np.where(is_a_key, columns, -1)
            return {"stops": stops, "hidden_key": hidden_key}
        if request.sees or has_gaps:
            return {"visible": self._visible(request, computed, keys)}
        return {"stops": np.full(len(computed), seen_keys)} if is_cut else {}

    def _visible(self, request: Request, computed: Integers, keys: Integers) -> Flags:
        """Who sees whom, as a matrix of tokens by keys. Shadows come last in both."""
        shadows = request.shadows.positions if request.shadows else NOTHING

        def described(real: Integers, shape: tuple[int, int]) -> Tokens:
            numbers = np.append(np.full(len(real), -1), np.arange(len(shadows)))
            positions = np.append(real - self._offset, shadows)
            return Tokens(read_only(positions.reshape(shape)), read_only(numbers.reshape(shape)))

        query = described(computed, (-1, 1))
        key = described(keys, (1, -1))
        seen = np.asarray(request.sees(query, key) if request.sees else True)
        if seen.dtype != bool:
            raise DecodeError("its attention rule must return true or false for each pair")
        takes_part = key.is_shadow | np.isin(self._offset + key.position, self._seen(request))
        visible = np.broadcast_to(seen, (query.position.size, key.position.size)) & takes_part
        sees_any = visible.any(axis=1)
        if not sees_any.all():
            blind = query.position[~sees_any][0, 0]
            raise DecodeError(f"its attention rule lets position {blind} see nothing")
        return visible
