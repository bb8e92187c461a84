"""Attention for a packed batch in one call, with shapes that come from a few buckets.

The linear layers work on all sequences' tokens, end to end. For attention, index arrays spread
them over a rectangle of sequences by queries. Only those arrays change from pass to pass.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

Indices = NDArray[np.int64]
TOKEN_STEP, KEY_STEP = 32, 64  # multiples of 16, as the kernel's masks must be


def bucket(size: int, step: int, per_octave: int) -> int:
    """Rounds up to one of `per_octave` sizes in each doubling, which are at least `step` apart."""
    step = max(step, 2 ** (size - 1).bit_length() // (2 * per_octave))
    return -(-size // step) * step


def token_bucket(tokens: int) -> int:
    return bucket(tokens, TOKEN_STEP, 8)


def padded(parts: Sequence[Indices], size: int) -> Indices:
    joined = np.concatenate(parts)
    return np.pad(joined, (0, size - len(joined)))


@dataclass(frozen=True)
class Span:
    """One sequence in one attention call. Its tokens see the keys from `first` up to `stop`."""

    tokens: int
    stop: Indices | int
    first: Indices | int = 0
    visible: NDArray[np.bool_] | None = None  # (tokens, keys); a further limit
    slot: int | None = None  # in the cache, if it has one
    columns: Indices | None = None  # where in that slot its tokens' keys go
    hidden_key: Indices | None = None  # for each token, one more key that it does not see, or -1

    @property
    def keys(self) -> int:
        written = 0 if self.columns is None else 1 + int(self.columns.max())
        return max(int(np.max(self.stop)), self.tokens, written)


@dataclass(frozen=True)
class Shape:
    """All that a captured attention call depends on."""

    tokens: int
    sequences: int
    queries: int
    keys: int
    is_cached: bool
    mask_rows: int  # 1 if all queries of a sequence see the same keys
    has_matrix: bool

    @classmethod
    def of(cls, spans: Sequence[Span]) -> "Shape":
        tokens = token_bucket(sum(span.tokens for span in spans))
        slots = [span.slot for span in spans if span.slot is not None]
        sequences = bucket(1 + max(slots) if slots else len(spans), 1, 2)
        keys, longest = max(span.keys for span in spans), max(span.tokens for span in spans)
        if slots:
            keys = bucket(keys, KEY_STEP, 4)
            queries = min(
                keys, tokens, tokens if sequences == 1 else bucket(longest, TOKEN_STEP, 1)
            )
        else:
            keys = queries = token_bucket(longest)
        has_matrix = any(span.visible is not None for span in spans)
        is_by_query = has_matrix or any(np.ndim(s.stop) or np.ndim(s.first) for s in spans)
        mask_rows = queries if is_by_query else 1
        return cls(tokens, sequences, queries, keys, bool(slots), mask_rows, has_matrix)

    @property
    def index_sizes(self) -> list[int]:
        masks = self.sequences * self.mask_rows
        return [self.sequences * self.queries, self.tokens, self.tokens, masks, masks, masks]


def index_arrays(spans: Sequence[Span], shape: Shape, slot_length: int) -> Indices:
    """What `Attention` reads. Padding reads real values, and writes to a slot's spare column."""
    token_of_query = np.zeros((shape.sequences, shape.queries), dtype=np.int64)
    query_of_token = np.zeros(shape.tokens, dtype=np.int64)
    column_of_token = np.full(shape.tokens, slot_length - 1)
    first = np.zeros((shape.sequences, shape.mask_rows), dtype=np.int64)
    stop, offset = np.ones_like(first), 0
    hidden_key = np.full_like(first, -1)
    for at, span in enumerate(spans):
        row, own = at if span.slot is None else span.slot, slice(offset, offset + span.tokens)
        # Its own tokens pad a sequence, so that one item's NaN cannot reach another.
        token_of_query[row] = offset + np.minimum(np.arange(shape.queries), span.tokens - 1)
        query_of_token[own] = row * shape.queries + np.arange(span.tokens)
        if span.columns is not None:
            column_of_token[own] = row * slot_length + span.columns
        first[row, : span.tokens], stop[row, : span.tokens] = span.first, span.stop
        if span.hidden_key is not None:
            hidden_key[row, : span.tokens] = span.hidden_key
        offset = own.stop
    parts = (token_of_query, query_of_token, column_of_token, first, stop, hidden_key)
    return np.concatenate([part.ravel() for part in parts])


def visibility_matrix(spans: Sequence[Span], shape: Shape) -> NDArray[np.bool_]:
    matrix = np.ones((shape.sequences, shape.queries, shape.keys), dtype=bool)
    for at, span in enumerate(spans):
        if span.visible is not None:
            visible, row = span.visible[:, : shape.keys], at if span.slot is None else span.slot
            matrix[row, : span.tokens, : visible.shape[1]] = visible
    return matrix


class Attention:
    """Made once in a pass, and called by each layer. `group` query heads share a key head."""

    def __init__(
        self, shape: Shape, indices: Tensor, matrix: Tensor | None, group: int, dtype: torch.dtype
    ) -> None:
        self._shape, self._group = shape, group
        self._tokens, self._queries, self._columns, *limits = indices.split(shape.index_sizes)
        first, stop, hidden_key = (limit[:, None] for limit in limits)
        columns = torch.arange(shape.keys, device=indices.device)
        seen = (columns >= first) & (columns < stop) & (columns != hidden_key)
        seen = seen.view(shape.sequences, shape.mask_rows, shape.keys)
        if matrix is not None:
            seen = seen & matrix
        mask = torch.zeros_like(seen, dtype=dtype).masked_fill_(~seen, -torch.inf)[:, None]
        self._mask = mask if shape.mask_rows == 1 else mask.repeat(1, 1, group, 1)

    def __call__(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        cache: Tensor | None,
        scale: float | None = None,
    ) -> Tensor:
        """From (tokens, heads, head width) to (tokens, width). `cache` is this layer's."""
        shape = self._shape
        if cache is None:
            keys, values = self._spread(keys), self._spread(values)
        else:
            cache.flatten(0, 1).index_copy_(0, self._columns, torch.cat([keys, values], dim=1))
            keys, values = cache[: shape.sequences, : shape.keys].chunk(2, dim=2)
        # The kernel that takes a mask has no grouped heads, so a group becomes further queries.
        queries = self._spread(queries).unflatten(2, (-1, self._group)).permute(0, 2, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(
            queries.flatten(2, 3),
            keys.transpose(1, 2),
            values.transpose(1, 2),
            self._mask,
            scale=scale,
        )
        by_query = mixed.unflatten(2, (self._group, -1)).permute(0, 3, 1, 2, 4)
        by_query = by_query.reshape(shape.sequences * shape.queries, -1)
        return by_query if self._is_whole else by_query.index_select(0, self._queries)

    @property
    def _is_whole(self) -> bool:
        """A single uncached sequence is already a rectangle."""
        return self._shape.sequences == 1 and not self._shape.is_cached

    def _spread(self, packed: Tensor) -> Tensor:
        spread = packed if self._is_whole else packed.index_select(0, self._tokens)
        return spread.unflatten(0, (self._shape.sequences, -1))
