"""What a request becomes: segments for the network, and the parts of the decoder's reply."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dllm_bench.engine.arrays import NOTHING, Flags, Integers
from dllm_bench.engine.guards import read_only
from dllm_bench.engine.masked.attention import AttentionWatch, AttentionWeights
from dllm_bench.engine.masked.canvas import Canvas
from dllm_bench.engine.masked.request import UNCHANGED, Candidate, Placed, Request
from dllm_bench.errors import DecodeError
from dllm_bench.models.model import MaskedModel
from dllm_bench.models.segment import Segment, wanted_rows


class Part(NamedTuple):
    """One prediction of a reply."""

    positions: Integers
    canvas: Integers  # its tokens, as the pass sees them
    attention: AttentionWeights | None = None


class PassPlan(NamedTuple):
    kind: str
    segments: list[Segment]
    parts: list[Part]  # in the order of the rows; each candidate's shadows follow it
    is_side_by_side: bool = False  # whether the candidates are the extra tokens of one segment


NO_PLAN = PassPlan("full", [], [])


class Branch(NamedTuple):
    """Tokens that read a cache together with other branches, and do not write to it."""

    segment: Segment
    sees_cached: Flags  # (tokens, columns of the cache)
    sees_own: Flags  # (tokens, tokens)


def side_by_side(branches: list[Branch], cache: Any) -> Segment:
    """One segment, in which no branch sees another."""
    segments = [branch.segment for branch in branches]
    tokens = np.concatenate([segment.tokens for segment in segments])
    sees_branches = np.zeros((len(tokens), len(tokens)), dtype=bool)
    start = 0
    for branch in branches:
        own = slice(start, start + len(branch.sees_own))
        sees_branches[own, own] = branch.sees_own
        start = own.stop
    sees_cached = np.vstack([branch.sees_cached for branch in branches])
    return Segment(
        tokens,
        np.concatenate(wanted_rows(segments)),
        cache=cache,
        scattered=np.concatenate([segment.positions for segment in segments]),
        extra=len(tokens),
        visible=np.hstack([sees_cached, sees_branches]),
    )


class Planner(ABC):
    """Plans one item's passes, and owns its cache.

    Here, indices count from the prompt's first token, and positions from the canvas's.
    """

    def __init__(self, model: MaskedModel, canvas: Canvas) -> None:
        self._model = model
        self._canvas = canvas
        self._offset = len(canvas.prompt_ids)  # the index of position 0
        self._cache: Any = None
        self.cache_length = 0

    def plan(self, request: Request) -> PassPlan:
        """Raises a DecodeError if the request cannot be served. The plan must then be run."""
        plan = self._plan(request)
        return self._watched(plan, request) if request.attention else plan

    @abstractmethod
    def _plan(self, request: Request) -> PassPlan:
        """Checks the request, brings the cache's bookkeeping up to date, and lays the pass out."""

    @abstractmethod
    def _keys(self, request: Request) -> tuple[Integers, Integers]:
        """The indices that the latest request's pass sees, and the column of each one's key."""

    @abstractmethod
    def _lay_out(self, request: Request) -> PassPlan:
        """The latest request's plan, or a variant of it. This changes nothing."""

    def trace_plan(self, request: Request) -> PassPlan:
        """The requested pass, for every mask that it could predict."""
        if request.candidates is not None:  # a trace shows the canvas as it is
            request = replace(request, candidates=[Candidate(request.positions, UNCHANGED)])
        plan = self._lay_out(request)
        [segment] = plan.segments
        shadows = len(request.shadows.positions) if request.shadows else 0
        computed = segment.positions[: len(segment.tokens) - shadows]
        seen = self._predictable(self._canvas.masks(), computed)
        if not len(seen):
            return PassPlan(plan.kind, [], [Part(NOTHING, NOTHING)])
        segment = replace(segment, rows=computed.searchsorted(self._outputs(seen)))
        return PassPlan(plan.kind, [segment], [Part(seen, plan.parts[0].canvas)])

    def release(self) -> None:
        self._cache = None

    def _watched(self, plan: PassPlan, request: Request) -> PassPlan:
        """The plan, with a watch on each segment and the weights in each candidate's part."""
        parts = list(plan.parts)
        step = 2 if request.shadows else 1
        running = [index for index in range(0, len(parts), step) if len(parts[index].positions)]
        groups = [running] if plan.is_side_by_side else [[index] for index in running]
        segments = []
        for segment, group in zip(plan.segments, groups, strict=True):
            watch, weights = self._watch(segment, request, len(group), plan.is_side_by_side)
            segments.append(replace(segment, watch=watch))
            for index, attention in zip(group, weights, strict=True):
                parts[index] = parts[index]._replace(attention=attention)
        return plan._replace(segments=segments, parts=parts)

    def _watch(
        self, segment: Segment, request: Request, candidates: int, is_side_by_side: bool
    ) -> tuple[AttentionWatch, list[AttentionWeights]]:
        """A segment's candidates are equally long, and come last."""
        assert request.attention and request.attention.layers
        length = segment.extra // candidates if is_side_by_side else len(segment.tokens)
        first = len(segment.tokens) - candidates * length
        shadows = len(request.shadows.positions) if request.shadows else 0
        computed = segment.positions[first : first + length - shadows]
        queries = computed
        if request.attention.queries is not None:
            queries = self._offset + np.asarray(request.attention.queries)
            if not np.isin(queries, computed).all():
                raise DecodeError(
                    "its attention's queries must be positions that the pass computes"
                )
        starts = length * np.arange(candidates)
        rows = first + starts[:, None] + computed.searchsorted(queries)
        layers = list(request.attention.layers)
        watch = AttentionWatch(self._model, segment, layers, rows.ravel())
        keys, columns = self._keys(request)
        is_extra = np.isin(keys, computed) & is_side_by_side
        extra_columns = self.cache_length + computed.searchsorted(keys)
        weights = [
            AttentionWeights(
                layers.copy(),
                read_only(queries - self._offset),
                read_only(keys - self._offset),
                watch,
                slice(number * len(queries), (number + 1) * len(queries)),
                np.where(is_extra, extra_columns + start, columns),
                request.attention.per_head,
            )
            for number, start in enumerate(starts)
        ]
        return watch, weights

    def _predictable(self, positions: Integers, computed: Integers) -> Integers:
        return positions[np.isin(self._outputs(positions), computed)]

    def _outputs(self, positions: Integers) -> Integers:
        """The indices of the outputs that predict these positions."""
        return positions + (self._offset - self._canvas.shift)

    def _whole(self, written: Placed = UNCHANGED) -> Integers:
        """The prompt and the canvas, with a candidate's tokens written in."""
        whole = np.concatenate([self._canvas.prompt_ids, self._canvas.tokens])
        if len(written.positions):
            whole[self._offset + written.positions] = written.tokens
        return whole

    def _kept(self, only: Integers) -> Integers:
        """The indices that `only` keeps: the prompt's too, unless it names some of those."""
        if only[0] < 0:
            return self._offset + only
        return np.concatenate([np.arange(self._offset), self._offset + only])
