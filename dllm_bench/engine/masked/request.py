"""What a decoder may ask of a pass on a masked model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from dllm_bench.engine.arrays import Flags, Integers
from dllm_bench.engine.guards import read_only

PassKind = Literal["full", "refresh", "cached"]


class Placed(NamedTuple):
    """A token for each of some positions."""

    positions: Integers
    tokens: Integers

    def frozen(self) -> "Placed":
        """A read-only copy, for the engine to keep."""
        return Placed(read_only(self.positions.copy()), read_only(self.tokens.copy()))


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
    positions: Integers  # those to predict
    kind: PassKind
    canvas_length: int  # when the request was made
    window: Integers | None = None  # those to compute, in order; None computes all
    shadows: Placed | None = None
    sees: Sees | None = None
    candidates: list[Placed] | None = None  # each is scored as a canvas of its own
    hidden: bool = False
