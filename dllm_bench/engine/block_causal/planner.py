"""Plans the passes of a block-causal or autoregressive model, and owns its exact cache.

A block's keys and values depend only on its own tokens and those before it. So the cache is exact
for every block before the first token that has changed since a pass computed it. The blocks from
there on are computed again inside the next pass, which takes no model call of its own.

An autoregressive model is the case of a block of one, with a shift: each pass computes the one
position whose output it reads.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dllm_bench.engine.arrays import Integers
from dllm_bench.engine.block_causal.canvas import BlockCausalCanvas
from dllm_bench.engine.masked.plan import Branch, Part, PassPlan, Planner, side_by_side
from dllm_bench.engine.masked.request import Request
from dllm_bench.errors import DecodeError
from dllm_bench.models.card import NO_MASK
from dllm_bench.models.model import MaskedModel, block_ends
from dllm_bench.models.segment import Segment

REFUSED_OPTIONS = {"refresh", "shadows", "sees", "recompute"}


class UnservableError(DecodeError):
    """A request that has no meaning on this kind of model."""


class Extent(NamedTuple):
    """The indices that a pass runs."""

    start: int
    needed: int  # those before it only bring the cache up to date
    fork: int  # those before it are stored; from here on, each candidate has a branch of its own
    stop: int


def common_length(first: Integers, second: Integers) -> int:
    length = min(len(first), len(second))
    differences = (first[:length] != second[:length]).nonzero()[0]
    return int(differences[0]) if len(differences) else length


class BlockCausalPlanner(Planner):
    def __init__(self, model: MaskedModel, canvas: BlockCausalCanvas, is_cached: bool) -> None:
        super().__init__(model, canvas)
        self._block_length = canvas.block_length
        self._exact_tokens = canvas.prompt_ids[:0]  # those whose keys and values the cache holds
        self._stored_stop = 0  # up to here the cache holds something, exact or not
        self._is_first_request = True
        self._tokens = canvas.prompt_ids  # with the canvas's, at the latest request
        self._extent = Extent(0, 0, 0, 0)  # of the latest request
        self.prefill: Segment | None = None  # until the engine has run it
        if is_cached:
            self.cache_length = self._offset + canvas.max_length
            self._cache = model.network.new_cache(self.cache_length)

    def _plan(self, request: Request) -> PassPlan:
        refused = request.options() & REFUSED_OPTIONS
        if refused:
            names = " and ".join(f"`{option}`" for option in sorted(refused))
            raise UnservableError(
                f"it asked for {names}, which {self._model.card.kind} models "
                "cannot serve: there, the engine owns the cache and the attention mask"
            )
        whole = self._tokens = self._whole()
        self._extent = self._extent_of(request, whole)
        is_prefill = self._is_first_request and self._plan_prefill(whole)
        self._is_first_request = False
        if request.window is not None:
            self._check_window(request)
        plan = self._lay_out(request)
        if self._canvas.mask_id == NO_MASK and NO_MASK in plan.segments[0].tokens.tolist():
            raise UnservableError(
                "it asked for a position after one that is open, and an autoregressive model has "
                "no mask token"
            )
        if self._cache is not None:
            extent = self._extent
            self._exact_tokens = whole[: extent.fork if request.window is None else extent.start]
            self._stored_stop = extent.fork
        return plan._replace(kind="prefill") if is_prefill else plan

    def release(self) -> None:
        super().release()
        self.prefill = None

    def _block_start(self, index: int) -> int:
        return index - index % self._block_length

    def _extent_of(self, request: Request, whole: Integers) -> Extent:
        shifted = self._offset - self._canvas.shift
        first = shifted + int(request.positions[0])
        last = shifted + int(request.positions[-1])
        if request.attention and request.attention.queries is not None:
            first = min(first, self._offset + int(request.attention.queries[0]))
            last = max(last, self._offset + int(request.attention.queries[-1]))
        stop = min(len(whole), self._block_start(last) + self._block_length)
        fork = stop
        if request.candidates is not None:
            written = [candidate.written.positions for candidate in request.candidates]
            fork = int(np.concatenate(written).min(initial=stop - self._offset)) + self._offset
            fork = min(fork, first)
        if request.only is not None:
            left_out = np.setdiff1d(np.arange(stop), self._seen(request, stop))
            if len(left_out):
                fork = min(fork, first, int(left_out[0]))
        if fork < stop:
            fork = self._block_start(fork)
        first_change = common_length(self._exact_tokens, whole)
        needed = self._block_start(min(first, fork))
        return Extent(min(needed, self._block_start(first_change)), needed, fork, stop)

    def _keys(self, request: Request) -> tuple[Integers, Integers]:
        seen = self._seen(request, self._extent.stop)
        return seen, seen

    def _seen(self, request: Request, stop: int) -> Integers:
        """The indices before `stop` that take part in the pass."""
        if request.only is None:
            return np.arange(stop)
        kept = np.union1d(self._kept(request.only), self._outputs(request.positions))
        return kept[kept < stop]

    def _plan_prefill(self, whole: Integers) -> bool:
        """Moves the prompt's whole blocks from the first pass to a prefill.

        Returns True if that pass holds nothing else, and so is the prefill itself. This happens
        if a shifted model's prompt ends with a block, and only the next token is wanted. An
        autoregressive model's first token keeps its pass, so that each token has one.
        """
        _, needed, fork, stop = self._extent
        if fork == stop == self._offset and self._block_length > 1:
            return True
        prefilled = min(self._block_start(self._offset), needed)
        if self._cache is not None and prefilled:
            self.prefill = self._stored_segment(whole, 0, prefilled, np.array([prefilled - 1]))
            self._extent = self._extent._replace(start=prefilled)
        return False

    def _check_window(self, request: Request) -> None:
        """A window's pass is approximate: the rest of its block comes from an earlier pass."""
        assert request.window is not None
        start, _, fork, stop = self._extent
        is_in_one_block = stop - start <= self._block_length
        is_inside = start <= self._offset + request.window[0]
        if not (is_in_one_block and is_inside and fork == stop == self._stored_stop):
            raise UnservableError(
                "on a block-causal model, a `window` must lie in the block that the pass before it "
                "stored, and cannot go with candidates or `only`"
            )

    def _lay_out(self, request: Request) -> PassPlan:
        kind = "full" if self._cache is None else "cached"
        start, _, fork, stop = self._extent
        if fork < stop:
            return self._lay_out_branches(kind, request)
        whole = self._tokens
        outputs = self._outputs(request.positions)
        if request.window is None:
            segment = self._stored_segment(whole, start, stop, outputs - start)
        else:
            computed = np.union1d(self._offset + request.window, outputs)
            computed = computed[computed < stop]
            rows = computed.searchsorted(outputs)
            stops = np.full(len(computed), stop)
            segment = Segment(whole[computed], rows, start, self._cache, computed, stops=stops)
        return PassPlan(kind, [segment], [Part(request.positions, whole[self._offset :])])

    def _stored_segment(self, whole: Integers, start: int, stop: int, rows: Integers) -> Segment:
        if stop - start <= self._block_length:  # the usual case, which is faster
            stops = np.array([stop] * (stop - start))
        else:
            stops = np.minimum(block_ends(np.arange(start, stop), self._block_length), stop)
        return Segment(whole[start:stop], rows, start, self._cache, stops=stops)

    def _lay_out_branches(self, kind: str, request: Request) -> PassPlan:
        """What all candidates share is computed once and stored, in the same segment."""
        start, _, fork, stop = self._extent
        if self._cache is None:
            fork = 0
        seen = self._seen(request, stop)
        computed = seen[seen >= fork]
        sees_own = computed < block_ends(computed, self._block_length)[:, None]
        sees_cached = np.tile(np.arange(self.cache_length) < fork, (len(computed), 1))
        branches = []
        parts = []
        for candidate in request.canvases():
            whole = self._whole(candidate.written)
            parts.append(Part(candidate.positions, whole[self._offset :]))
            if len(candidate.positions):
                rows = computed.searchsorted(self._outputs(candidate.positions))
                segment = Segment(whole[computed], rows, scattered=computed)
                branches.append(Branch(segment, sees_cached, sees_own))
        segment = side_by_side(branches, self._cache)
        return PassPlan(
            kind, [self._after_stored(segment, start, fork)], parts, is_side_by_side=True
        )

    def _after_stored(self, segment: Segment, start: int, stop: int) -> Segment:
        """Puts the indices from `start` to `stop` before a segment's tokens, to be stored."""
        assert segment.visible is not None
        stored = np.arange(start, stop)
        columns = np.arange(segment.visible.shape[1])
        sees = columns < block_ends(stored, self._block_length)[:, None]
        return replace(
            segment,
            tokens=np.concatenate([self._tokens[stored], segment.tokens]),
            rows=segment.rows + len(stored),
            scattered=np.concatenate([stored, segment.positions]),
            visible=np.vstack([sees, segment.visible]),
        )
