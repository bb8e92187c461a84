"""What the engine hands to a network, and what it expects of one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor


@dataclass(frozen=True)
class Segment:
    """One sequence's part of a pass: tokens, their positions, and who may see whom.

    Without a cache, the keys are the tokens' own. With one, the tokens' keys overwrite their
    positions in it, and the keys are the whole cache followed by those of the `extra` tokens.
    """

    tokens: NDArray[np.int64]
    rows: NDArray[np.int64]  # the indices into `tokens` whose logits are wanted
    start: int = 0
    cache: Any = None  # from the network's `new_cache`
    scattered: NDArray[np.int64] | None = None  # the positions, unless they count up from `start`
    extra: int = 0  # this many tokens at the end are not stored in the cache
    # Each token sees every key, unless one of these limits it.
    stops: NDArray[np.int64] | None = None  # for each token, how many of the first keys it sees
    visible: NDArray[np.bool_] | None = None  # (tokens, keys)
    # Only with `stops`: for each token, one key before its stop that it does not see, or -1.
    hidden_key: NDArray[np.int64] | None = None

    @property
    def positions(self) -> NDArray[np.int64]:
        return (
            self.start + np.arange(len(self.tokens)) if self.scattered is None else self.scattered
        )


@dataclass(frozen=True)
class LiveInput:
    """On a uniform-state model, the blocks of one item that are being denoised, concatenated."""

    cache: Any  # the committed context, from the network's `encode`
    tokens: Tensor  # (positions,)
    signal: Tensor  # (positions, width): soft embeddings; zeros where there is no signal yet


class Network(Protocol):
    def __call__(self, segments: Sequence[Segment], /) -> Tensor:
        """Logits for the wanted rows of all segments, in order: (rows, vocabulary)."""

    def new_cache(self, length: int) -> Any:
        """An empty cache for the keys and values of one sequence."""

    def token_embeddings(self) -> Tensor:
        """The input embeddings: (vocabulary, width)."""


def wanted_rows(segments: Sequence[Segment]) -> list[NDArray[np.int64]]:
    """Each segment's rows, as indices into the tokens of all segments."""
    offsets = np.cumsum([0, *(len(segment.tokens) for segment in segments)])
    return [segment.rows + offset for segment, offset in zip(segments, offsets, strict=False)]
