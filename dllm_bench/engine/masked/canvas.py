"""The answer under construction, as a decoder sees it. Position 0 follows the prompt."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dllm_bench.engine.arrays import Integers, Positions, answer_length
from dllm_bench.engine.guards import (
    BaseCanvas,
    are_within,
    checked_tokens,
    integers,
    read_only,
    whole_number,
)
from dllm_bench.engine.masked.layer_options import Attention, Recompute, by_layer, checked_attention
from dllm_bench.engine.masked.prediction import Prediction
from dllm_bench.engine.masked.request import (
    BlindShadows,
    Candidate,
    Placed,
    Request,
    Sees,
)
from dllm_bench.errors import DecodeError

Writing = Prediction | tuple[ArrayLike, ArrayLike]  # or positions and their tokens
MAX_LOOKS_BETWEEN_PASSES = 200_000  # calls of `masks`; this finds the commonest endless loop early


def has_repeats(positions: Integers) -> bool:
    return len(set(positions.tolist())) < len(positions)


@dataclass(eq=False)
class Canvas(BaseCanvas):
    engine_attributes = frozenset(
        {"length", "mask_id", "end_ids", "vocabulary", "prompt_ids", "shift", "revises"}
        | {"layers", "max_length", "committed", "remasked", "edits", "insertions"}
    )

    length: int
    mask_id: int
    end_ids: tuple[int, ...]
    random: np.random.Generator
    token_text: Callable[[int], str]
    encode: Callable[[str], list[int]]  # with no chat template and no special tokens around it
    item: str
    vocabulary: int
    prompt_ids: Integers
    layers: int  # the model's; 0 if they are closed to decoders
    shift: int = 0  # the model predicts position i from its output at i - shift
    revises: bool = False

    def __post_init__(self) -> None:
        self.max_length = self.length  # `insert` can regain what `truncate` has cut
        self.insertions: list[tuple[int, int]] = []  # the position and the count of each
        self.committed = 0
        self.remasked = 0
        self.edits = 0
        self._tokens = np.full(self.length, self.mask_id, dtype=np.int64)
        # No token before this position can change.
        self._final_before = 0 if self.revises else self.length
        self._has_had_end = False  # whether an end token was ever written
        self._looks = 0

    @property
    def prompt(self) -> range:
        """The prompt's positions."""
        return range(-len(self.prompt_ids), 0)

    @property
    def form(self) -> tuple[int, int]:
        """This changes whenever positions are cut off or move."""
        return self.length, len(self.insertions)

    @property
    def tokens(self) -> Integers:
        """A copy, so writing to it changes nothing."""
        return self._tokens.copy()

    def blocks(self, block_length: int | None) -> list[range]:
        """The blocks from left to right; the last may be shorter. None gives a single block."""
        size = block_length or self.length
        starts = range(0, self.length, size)
        return [range(start, min(start + size, self.length)) for start in starts]

    def masks(self, within: Positions | None = None) -> Integers:
        """The positions that are still masked, in order."""
        self._looks += 1
        if self._looks > MAX_LOOKS_BETWEEN_PASSES:
            raise DecodeError("it is in a loop that never yields a request")
        positions = self._positions(within)
        return positions[self._tokens[positions] == self.mask_id]

    def filled(self, within: Positions | None = None) -> Integers:
        """The positions that hold a token, in order."""
        positions = self._positions(within)
        return positions[self._tokens[positions] != self.mask_id]

    def has_masks(self, within: Positions | None = None) -> bool:
        return len(self.masks(within)) > 0

    def predict(
        self,
        within: Positions | None = None,
        *,
        refresh: bool = False,
        window: Positions | None = None,
        committed: bool = False,
        shadows: Positions | Writing | None = None,
        sees: Sees | None = None,
        hidden: bool = False,
        only: Positions | None = None,
        attention: Attention | None = None,
        recompute: Callable[[int], Recompute | None] | None = None,
    ) -> Request:
        """A request, to be yielded, for the masked positions among `within`.

        By default the pass runs the whole sequence. `refresh` also stores its keys and values.
        With `window`, only those positions run, and all others come from that store.
        `committed` asks for the positions that are no longer masked too.
        `shadows` are further tokens at positions of the canvas: masks, unless tokens are given.
        `sees(query, key)` says who may attend to whom. `hidden` keeps the last hidden states.
        `only` leaves the canvas's other positions out of the pass. `attention` asks for weights.
        `recompute(layer)` says what that layer computes again; None computes all of it.
        """
        if within is None:
            within = self._reach()
        positions = self._positions(within) if committed else self.masks(within)
        if not len(positions):
            raise DecodeError("it asked for a prediction where nothing is masked")
        if refresh and window is not None:
            raise DecodeError("it asked for a window and a refresh in one pass")
        others = (window, shadows, sees, attention)
        if recompute is not None and (refresh or any(each is not None for each in others)):
            raise DecodeError(
                "`recompute` has a cache of its own, and cannot go with `refresh`, `window`, "
                "`shadows`, `sees` or `attention`"
            )
        placed = None
        if shadows is not None:
            placed = self._shadows(shadows)
            sees = sees or BlindShadows()
        self._looks = 0
        return Request(
            read_only(positions),
            self.form,
            bool(refresh),
            None if window is None else self._holding(window, positions, "window"),
            placed,
            sees,
            bool(hidden),
            None if only is None else self._holding(only, positions, "`only`"),
            None
            if attention is None
            else checked_attention(attention, self.layers, self._anywhere),
            None if recompute is None else by_layer(recompute, self.layers, self._anywhere),
        )

    def predict_each(
        self,
        candidates: Sequence[Writing],
        within: Positions | None = None,
        *,
        committed: bool = False,
        **options: Any,
    ) -> Request:
        """A request for one pass over several canvases: this one, with each candidate written in.

        A candidate may also write masks, and write into the prompt. The reply is a list of
        predictions, each for the masks among `within` that its candidate leaves. The canvas does
        not change. `options` are those of `predict`; `refresh` stores the first candidate.
        """
        span = self._positions(self._reach() if within is None else within)
        scored = [self._candidate(writing, span, committed) for writing in candidates]
        if not any(len(candidate.positions) for candidate in scored):
            raise DecodeError("it gave no candidate that leaves a mask to predict")
        wanted = np.concatenate([candidate.positions for candidate in scored])
        request = self.predict(wanted, committed=True, **options)
        if request.refresh and not len(scored[0].positions):
            raise DecodeError("its first candidate, which a refresh stores, leaves no mask")
        if request.window is not None:
            written = np.concatenate([candidate.written.positions for candidate in scored])
            self._holding(request.window, written, "window")
        return replace(request, candidates=scored)

    def commit(self, prediction: Writing) -> None:
        """Write tokens at masked positions."""
        positions, tokens = self._placed(prediction)
        if has_repeats(positions) or np.count_nonzero(self._tokens[positions] != self.mask_id):
            raise DecodeError("it committed a position twice")
        self._write(positions, tokens)
        self._update(committed=self.committed + len(positions))

    def replace(self, prediction: Writing) -> None:
        """Write tokens over committed ones. Each token that changes counts as an edit."""
        positions, tokens = self._placed(prediction)
        self._check_revision(positions, "replaced")
        self._update(edits=self.edits + int((self._tokens[positions] != tokens).sum()))
        self._write(positions, tokens)

    def remask(self, positions: Positions) -> None:
        opened = self._positions(positions)
        self._check_revision(opened, "remasked")
        self._tokens[opened] = self.mask_id
        self._update(committed=self.committed - len(opened), remasked=self.remasked + len(opened))

    def finalise(self, stop: int) -> None:
        """Promise to revise no position before `stop`, which lets `stop_at_eos` end the item."""
        self._final_before = max(self._final_before, stop)

    def truncate(self, length: int) -> None:
        """Delete all positions from `length` on. Later passes run on the shorter canvas."""
        if not 0 < length <= self.length:
            raise DecodeError(f"it cut a canvas of {self.length} to {length} positions")
        if self.revises and length < self._final_before:
            raise DecodeError("it cut off positions that it had finalised")
        self._tokens = self._tokens[:length]
        self._update(length=len(self._tokens), committed=int((self._tokens != self.mask_id).sum()))

    def insert(self, position: int, count: int = 1) -> None:
        """Put `count` masks at `position`, and move all from there on to the right."""
        position = whole_number(position, "the position of an insertion")
        count = whole_number(count, "the number of masks to insert")
        if not 0 <= position <= self.length or count < 0:
            raise DecodeError(
                f"it inserted {count} masks at {position} in a canvas of {self.length}"
            )
        if self.length + count > self.max_length:
            raise DecodeError(
                f"it inserted {count} masks into a canvas of {self.length}, and gen_length limits "
                f"it to canvas.max_length={self.max_length}. A canvas starts at that length, so "
                "canvas.truncate must make room first"
            )
        if self.revises and position < self._final_before:
            raise DecodeError("it inserted masks among positions that it had finalised")
        self._tokens = np.insert(self._tokens, position, np.full(count, self.mask_id))
        self._update(length=len(self._tokens))
        if count:
            self.insertions.append((position, count))

    def answer_is_final(self) -> bool:
        """Whether all tokens up to the first end token are there, and can no longer change."""
        if not self._has_had_end and self.committed < self.max_length:
            return False  # a canvas that is full, but shorter than it may be, can still grow
        length = answer_length(self._tokens, self.end_ids)
        is_fixed = self._final_before >= min(length + 1, self.length)
        return is_fixed and not (self._tokens[:length] == self.mask_id).any()

    def final_tokens(self) -> Integers:
        return np.where(self._tokens == self.mask_id, self.end_ids[0], self._tokens)

    def open_positions(self) -> Integers:
        return self.masks()

    def _positions(self, within: Positions | None, first: int = 0) -> Integers:
        """A new array of the positions, in order and without repeats."""
        if within is None:
            return np.arange(self.length)
        if isinstance(within, range) and within.step == 1:
            positions = np.arange(within.start, within.stop)
        else:
            positions = integers(within, "positions").copy()
            if np.count_nonzero(positions[1:] <= positions[:-1]):
                positions = np.unique(positions)
        if len(positions) and not first <= positions[0] <= positions[-1] < self.length:
            raise DecodeError(f"it named positions outside the canvas of {self.length}")
        return positions

    def _anywhere(self, named: Positions) -> Integers:
        """As `_positions`, but they may be the prompt's too."""
        return self._positions(named, first=self.prompt.start)

    def _reach(self) -> range:
        """The positions that a request means if it names none."""
        return range(self.length)

    def _write(self, positions: Integers, tokens: Integers) -> None:
        self._tokens[positions] = tokens
        self._has_had_end |= not set(self.end_ids).isdisjoint(tokens.tolist())

    def _holding(self, named: Positions, needed: Integers, what: str) -> Integers:
        """The named positions, if the needed ones are among them."""
        positions = self._anywhere(named)
        indices = positions.searchsorted(needed)
        if not len(positions) or np.count_nonzero(positions.take(indices, mode="clip") != needed):
            raise DecodeError(f"its {what} must hold the positions asked for")
        return read_only(positions)

    def _candidate(self, writing: Writing, span: Integers, committed: bool) -> Candidate:
        written = self._placed(writing, may_be_mask=True, first=self.prompt.start).frozen()
        if committed:
            return Candidate(read_only(span), written)
        tokens = self.tokens
        is_on_canvas = written.positions >= 0
        tokens[written.positions[is_on_canvas]] = written.tokens[is_on_canvas]
        return Candidate(read_only(span[tokens[span] == self.mask_id]), written)

    def _shadows(self, shadows: Positions | Writing) -> Placed:
        if isinstance(shadows, Prediction | tuple):
            placed = self._placed(shadows, may_be_mask=True)
        elif isinstance(shadows, range) and shadows.step == 1:  # the usual case, which is faster
            placed = Placed(self._positions(shadows), np.full(len(shadows), self.mask_id))
        else:
            placed = self._placed((shadows, self.mask_id), may_be_mask=True)
        if not len(placed.positions):
            raise DecodeError("it gave an empty list of shadows")
        return placed.frozen()

    def _placed(self, writing: Writing, may_be_mask: bool = False, first: int = 0) -> Placed:
        """A prediction is checked as a pair is: a decoder can make one, or keep one too long."""
        if isinstance(writing, Prediction):
            writing = (writing.positions, writing.tokens)
        if not (isinstance(writing, tuple) and len(writing) == 2):
            raise DecodeError("it must give a prediction, or a pair (positions, tokens)")
        positions = integers(writing[0], "positions")
        tokens = checked_tokens(writing[1], len(positions), self.vocabulary)
        if not are_within(positions, first, self.length):
            raise DecodeError(f"it named positions outside the canvas of {self.length}")
        if not may_be_mask and self.mask_id in tokens.tolist():
            raise DecodeError("it wrote the mask token")
        return Placed(positions, tokens)

    def _check_revision(self, positions: Integers, verb: str) -> None:
        if not self.revises:
            raise DecodeError(
                f"it {verb} tokens, which needs `revises = True` in its class, so that "
                "stop_at_eos does not end an answer that could still change"
            )
        if has_repeats(positions) or (self._tokens[positions] == self.mask_id).any():
            raise DecodeError(f"it {verb} a position that holds no token, or one position twice")
        if len(positions) and positions.min() < self._final_before:
            raise DecodeError(f"it {verb} a position that it had finalised")
