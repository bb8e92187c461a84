"""What a decoder may ask of a pass on a masked model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from dllm_bench.engine.arrays import NOTHING, Flags, Integers
from dllm_bench.engine.guards import read_only
from dllm_bench.engine.masked.layer_options import Attention, Recompute

PassKind = Literal["full", "refresh", "cached"]


class Placed(NamedTuple):
    """A token for each of some positions."""

    positions: Integers
    tokens: Integers

    def frozen(self) -> "Placed":
        """A read-only copy, for the engine to keep."""
        return Placed(read_only(self.positions.copy()), read_only(self.tokens.copy()))


UNCHANGED = Placed(NOTHING, NOTHING)


class Candidate(NamedTuple):
    """A canvas that a pass scores."""

    positions: Integers  # those to predict
    written: Placed  # where it differs from the real canvas, or from the prompt


class Tokens(NamedTuple):
    """The queries (as a column) or the keys (as a row) of an attention rule."""

    position: Integers  # the prompt's are negative
    shadow: Integers  # its index among the shadows; -1 for a real token

    @property
    def is_shadow(self) -> Flags:
        return self.shadow >= 0


Sees = Callable[[Tokens, Tokens], Flags]


@dataclass(frozen=True)
class BlindShadows:
    """No real token sees a shadow. A shadow sees all but the real token `ahead` of its position.

    The engine knows this rule, and so builds no matrix for it.
    """

    ahead: int = 0

    def __call__(self, query: Tokens, key: Tokens) -> Flags:
        is_hidden = ~key.is_shadow & (key.position == query.position + self.ahead)
        return np.where(query.is_shadow, ~is_hidden, ~key.is_shadow)


@dataclass(frozen=True)
class Request:
    positions: Integers  # those to predict, in any candidate
    canvas_form: tuple[int, int]  # when the request was made
    # These are the options of `Canvas.predict`. Each is None or False unless it is used.
    refresh: bool = False
    window: Integers | None = None
    shadows: Placed | None = None
    sees: Sees | None = None
    hidden: bool = False
    only: Integers | None = None
    attention: Attention | None = None
    recompute: list[Recompute | None] | None = None  # for each layer
    candidates: list[Candidate] | None = None

    @property
    def kind(self) -> PassKind:
        if self.window is not None:
            return "cached"
        return "refresh" if self.refresh else "full"

    def options(self) -> set[str]:
        """The names of those that are used."""
        used = {
            name for name, value in vars(self).items() if value is not None and value is not False
        }
        return used - {"positions", "canvas_form"}

    def canvases(self) -> list[Candidate]:
        """The candidates, or else the canvas as it is."""
        return self.candidates or [Candidate(self.positions, UNCHANGED)]
