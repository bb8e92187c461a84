"""What the engine hands to a network, and what it expects of one."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

# Called in each layer with its index, the queries (tokens, heads, head width), the keys up to the
# last stop (keys, key heads, head width), and what their products are scaled by. The two tensors
# are views that hold until the next pass, so the weights can be made later, a layer at a time.
Watch = Callable[[int, Tensor, Tensor, float], None]


class Reuse(Protocol):
    """One sequence's cache of features, and the choice of the rows that each layer computes.

    Rows are indices into the segment's tokens, on the device and without repeats.
    """

    store: Tensor  # from the network's `new_features`

    def renewed(self, layer: int) -> Tensor | None:
        """The rows that get new values. None computes the layer in full, as a first pass must."""

    def choose(self, layer: int, new: Tensor, stored: Tensor) -> Tensor:
        """Those of the renewed rows to compute, given their values: (rows, width of all heads)."""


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
    columns: NDArray[np.int64] | None = None  # where the keys are stored, if not at their positions
    watch: Watch | None = None
    reuse: Reuse | None = None  # only without a cache, a limit or a watch

    @property
    def positions(self) -> NDArray[np.int64]:
        return (
            self.start + np.arange(len(self.tokens)) if self.scattered is None else self.scattered
        )

    @property
    def cache_columns(self) -> NDArray[np.int64]:
        """The columns of the cache that the stored tokens overwrite."""
        columns = self.positions if self.columns is None else self.columns
        return columns[: len(self.tokens) - self.extra]

    @property
    def is_open(self) -> bool:
        """Whether Python code runs inside the layers, which no graph can replay."""
        return self.watch is not None or self.reuse is not None

    @property
    def wants_all_rows(self) -> bool:
        count = len(self.tokens)
        return len(self.rows) == count and np.array_equal(self.rows, np.arange(count))

    @property
    def has_only_stops(self) -> bool:
        return self.stops is not None and self.visible is None and self.hidden_key is None

    @property
    def is_causal_prefill(self) -> bool:
        """Whether there are several tokens, of which the n-th sees the first n keys."""
        count = len(self.tokens)
        if count == 1 or self.stops is None or not self.has_only_stops:
            return False
        return np.array_equal(self.stops, 1 + np.arange(count))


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


def in_parts(
    segments: Sequence[Segment],
    kind_of: Callable[[Segment], Hashable],
    compute: Callable[[Sequence[Segment]], Tensor],
) -> Tensor:
    """Computes the segments of each kind together, and returns the wanted rows in their order."""
    kinds = [kind_of(segment) for segment in segments]
    if len(set(kinds)) == 1:
        return compute(segments)
    parts: dict[int, Tensor] = {}
    for kind in dict.fromkeys(kinds):
        indices = [index for index, each in enumerate(kinds) if each == kind]
        alike = [segments[index] for index in indices]
        counts = [len(segment.rows) for segment in alike]
        parts.update(zip(indices, compute(alike)[: sum(counts)].split(counts), strict=True))
    return torch.cat([parts[index] for index in range(len(segments))])
