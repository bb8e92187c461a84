"""What a request becomes: segments for the network, and the parts of the decoder's reply."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dllm_bench.engine.arrays import NOTHING, Flags, Integers
from dllm_bench.engine.masked.canvas import Canvas
from dllm_bench.engine.masked.request import UNCHANGED, Candidate, Request
from dllm_bench.models.model import MaskedModel
from dllm_bench.models.segment import Segment, wanted_rows


class Part(NamedTuple):
    """One prediction of a reply."""

    positions: Integers
    canvas: Integers  # its tokens, as the pass sees them


class PassPlan(NamedTuple):
    kind: str
    segments: list[Segment]
    parts: list[Part]  # in the order of the rows; each candidate's shadows follow it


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

    @abstractmethod
    def plan(self, request: Request) -> PassPlan:
        """Raises a DecodeError if the request cannot be served. The plan must then be run."""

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

    def _predictable(self, positions: Integers, computed: Integers) -> Integers:
        return positions[np.isin(self._outputs(positions), computed)]

    def _outputs(self, positions: Integers) -> Integers:
        """The indices of the outputs that predict these positions."""
        return positions + (self._offset - self._canvas.shift)

    def _whole(self, candidate: Candidate | None = None) -> Integers:
        """The prompt and the canvas, with the candidate written in."""
        whole = np.concatenate([self._canvas.prompt_ids, self._canvas.tokens])
        if candidate:
            whole[self._offset + candidate.written.positions] = candidate.written.tokens
        return whole

    def _kept(self, only: Integers) -> Integers:
        """The indices that `only` keeps: the prompt's too, unless it names some of those."""
        if only[0] < 0:
            return self._offset + only
        return np.concatenate([np.arange(self._offset), self._offset + only])
