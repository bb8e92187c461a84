"""Attention for a packed batch on the device, with one call for each rectangle of its layout."""

import torch
from torch import Tensor
from torch.nn import functional

from dllm_bench.models.static.layout import Rectangle, Shape


class RectangleAttention:
    """One attention call. `group` query heads share a key head."""

    def __init__(
        self,
        rectangle: Rectangle,
        indices: Tensor,
        matrix: Tensor | None,
        group: int,
        dtype: torch.dtype,
    ) -> None:
        self._rectangle = rectangle
        self._group = group
        self._tokens, slot_starts, *limits = indices.split(rectangle.index_sizes)
        first, stop, hidden_key = (limit[:, None] for limit in limits)
        columns = torch.arange(rectangle.keys, device=indices.device)
        self._cache_columns = (slot_starts[:, None] + columns).flatten()
        seen = (columns >= first) & (columns < stop) & (columns != hidden_key)
        seen = seen.view(rectangle.sequences, rectangle.mask_rows, rectangle.keys)
        if matrix is not None:
            seen = seen & matrix.view_as(seen)
        mask = torch.zeros_like(seen, dtype=dtype).masked_fill_(~seen, -torch.inf)[:, None]
        self._mask = mask if rectangle.mask_rows == 1 else mask.repeat(1, 1, group, 1)

    def spread(self, packed: Tensor) -> Tensor:
        """From (tokens, heads, head width) to (sequences, queries, heads, head width)."""
        return packed.index_select(0, self._tokens).unflatten(0, (self._rectangle.sequences, -1))

    def cached(self, cache: Tensor) -> tuple[Tensor, ...]:
        """The keys and the values of its sequences."""
        sequences = self._rectangle.sequences
        if self._rectangle.is_in_place:
            return cache[:sequences, : self._rectangle.keys].chunk(2, dim=2)
        copied = cache.flatten(0, 1).index_select(0, self._cache_columns)
        return copied.unflatten(0, (sequences, -1)).chunk(2, dim=2)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, scale: float | None) -> Tensor:
        """From spread parts to a row for each query of each sequence."""
        # The kernel that takes a mask has no grouped heads, so a group becomes further queries.
        queries = queries.unflatten(2, (-1, self._group)).permute(0, 2, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(
            queries.flatten(2, 3),
            keys.transpose(1, 2),
            values.transpose(1, 2),
            self._mask,
            scale=scale,
        )
        by_query = mixed.unflatten(2, (self._group, -1)).permute(0, 3, 1, 2, 4)
        return by_query.reshape(self._rectangle.sequences * self._rectangle.queries, -1)


class Attention:
    """Made once in a pass from a `Layout`'s arrays, and called by each layer."""

    def __init__(
        self, shape: Shape, indices: Tensor, matrices: Tensor | None, group: int, dtype: torch.dtype
    ) -> None:
        self._queries, self._columns, *arrays = indices.split(shape.index_sizes)
        self._calls = []
        for rectangle, array in zip(shape.rectangles, arrays, strict=True):
            matrix = None
            if matrices is not None and rectangle.has_matrix:
                matrix, matrices = matrices.tensor_split([rectangle.matrix_size])
            self._calls.append(RectangleAttention(rectangle, array, matrix, group, dtype))
        sizes = [(rectangle.sequences, rectangle.queries) for rectangle in shape.rectangles]
        # The packed tokens of a single uncached sequence are its rectangle already.
        self._is_whole = not shape.is_cached and sizes == [(1, shape.tokens)]

    def __call__(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        cache: Tensor | None,
        scale: float | None = None,
    ) -> Tensor:
        """From (tokens, heads, head width) to (tokens, width). `cache` is this layer's."""
        if self._is_whole:
            return self._calls[0].attend(queries[None], keys[None], values[None], scale)
        if cache is not None:
            cache.flatten(0, 1).index_copy_(0, self._columns, torch.cat([keys, values], dim=1))
        parts = []
        for call in self._calls:
            if cache is None:
                seen_keys = call.spread(keys)
                seen_values = call.spread(values)
            else:
                seen_keys, seen_values = call.cached(cache)
            parts.append(call.attend(call.spread(queries), seen_keys, seen_values, scale))
        by_query = torch.cat(parts) if len(parts) > 1 else parts[0]
        return by_query.index_select(0, self._queries)
