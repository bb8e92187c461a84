"""The answer under construction, as a decoder sees it. Position 0 follows the prompt."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from dllm_bench.engine.arrays import Integers, answer_length
from dllm_bench.engine.guards import Guarded, are_below, checked_tokens, integers, read_only
from dllm_bench.engine.masked.prediction import Prediction
from dllm_bench.engine.masked.request import BlindShadows, PassKind, Placed, Request, Sees
from dllm_bench.errors import DecodeError

Positions = range | list[int] | Integers
Writing = Prediction | tuple[ArrayLike, ArrayLike]  # or positions and their tokens
MAX_LOOKS_BETWEEN_PASSES = 200_000  # calls of `masks`; this finds the commonest endless loop early


def has_repeats(positions: Integers) -> bool:
    return len(set(positions.tolist())) < len(positions)


@dataclass(eq=False)
class Canvas(Guarded):
    engine_attributes = frozenset(
        {"length", "mask_id", "end_ids", "vocabulary", "prompt_ids", "shift", "revises"}
        | {"committed", "remasked", "edits"}
    )

    length: int
    mask_id: int
    end_ids: tuple[int, ...]
    random: np.random.Generator
    token_text: Callable[[int], str]
    item: str
    vocabulary: int
    prompt_ids: Integers
    shift: int = 0  # the model predicts position i from its output at i - shift
    revises: bool = False

    def __post_init__(self) -> None:
        self.committed = 0
        self.remasked = 0
        self.edits = 0
        self._tokens = np.full(self.length, self.mask_id, dtype=np.int64)
        # No token before this position can change.
        self._final_before = 0 if self.revises else self.length
        self._looks = 0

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
    ) -> Request:
        """A request, to be yielded, for the masked positions among `within`.

        By default the pass runs the whole sequence. `refresh` also stores its keys and values.
        With `window`, only those positions run, and all others come from that store.
        `committed` asks for the positions that are no longer masked too.
        `shadows` are further tokens at positions of the canvas: masks, unless tokens are given.
        `sees(query, key)` says who may attend to whom. `hidden` keeps the last hidden states.
        """
        positions = self._positions(within) if committed else self.masks(within)
        if not len(positions):
            raise DecodeError("it asked for a prediction where nothing is masked")
        if refresh and window is not None:
            raise DecodeError("it asked for a window and a refresh in one pass")
        placed = None
        if shadows is not None:
            placed = self._shadows(shadows)
            sees = sees or BlindShadows()
        self._looks = 0
        kind: PassKind = "refresh" if refresh else "full"
        computed = None
        if window is not None:
            kind = "cached"
            computed = self._window(window, positions)
        return Request(
            read_only(positions), kind, self.length, computed, placed, sees, hidden=hidden
        )

    def predict_each(
        self,
        candidates: Sequence[Writing],
        within: Positions | None = None,
        *,
        window: Positions | None = None,
    ) -> Request:
        """A request for one pass over several canvases: this one, with each candidate written in.

        The reply is a list of predictions, each for the masks among `within` that its candidate
        leaves. The canvas and its stored keys and values do not change.
        """
        placed = [self._placed(candidate).frozen() for candidate in candidates]
        masks = read_only(self.masks(within))
        if all(np.isin(masks, candidate.positions).all() for candidate in placed):
            raise DecodeError("it gave no candidate that leaves a mask to predict")
        self._looks = 0
        if window is None:
            return Request(masks, "full", self.length, candidates=placed)
        changed = np.concatenate([masks, *(candidate.positions for candidate in placed)])
        return Request(
            masks, "cached", self.length, self._window(window, changed), candidates=placed
        )

    def commit(self, prediction: Writing) -> None:
        """Write tokens at masked positions."""
        positions, tokens = self._placed(prediction)
        if has_repeats(positions) or np.count_nonzero(self._tokens[positions] != self.mask_id):
            raise DecodeError("it committed a position twice")
        self._tokens[positions] = tokens
        self._update(committed=self.committed + len(positions))

    def replace(self, prediction: Writing) -> None:
        """Write tokens over committed ones. Each token that changes counts as an edit."""
        positions, tokens = self._placed(prediction)
        self._check_revision(positions, "replaced")
        self._update(edits=self.edits + int((self._tokens[positions] != tokens).sum()))
        self._tokens[positions] = tokens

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

    def answer_is_final(self) -> bool:
        """Whether all tokens up to the first end token are there, and can no longer change."""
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

    def _window(self, window: Positions, needed: Integers) -> Integers:
        positions = self._positions(window, first=-len(self.prompt_ids))
        indices = positions.searchsorted(needed)
        if not len(positions) or np.count_nonzero(positions.take(indices, mode="clip") != needed):
            raise DecodeError("its window must hold the positions asked for")
        return read_only(positions)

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

    def _placed(self, writing: Writing, may_be_mask: bool = False) -> Placed:
        """A prediction is checked as a pair is: a decoder can make one, or keep one too long."""
        if isinstance(writing, Prediction):
            writing = (writing.positions, writing.tokens)
        if not (isinstance(writing, tuple) and len(writing) == 2):
            raise DecodeError("it must give a prediction, or a pair (positions, tokens)")
        positions = integers(writing[0], "positions")
        tokens = checked_tokens(writing[1], len(positions), self.vocabulary)
        if not are_below(positions, self.length):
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
