"""Attention on the plain path, with one call for each group of a pass's sequences.

The sequences are packed end to end, so attention rarely needs a mask, which keeps it on the
device's flash kernel. A causal prefill needs none, and neither does a pass over one token or block.
"""

from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from dllm_bench.models.devices.hardware import to_device
from dllm_bench.models.networks.layer import Layer
from dllm_bench.models.segment import Segment, Watch

# Not cuDNN: it builds a plan for each new sequence length, and most prompts bring one.
ATTENTION_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
ALL = slice(None)


def without_cudnn(device: torch.device) -> AbstractContextManager[object]:
    return sdpa_kernel(ATTENTION_KERNELS) if device.type == "cuda" else nullcontext()


def mask_of(segment: Segment, rows: np.ndarray | slice, device: torch.device) -> Tensor | None:
    """Which of the keys up to the segment's last stop these rows see. None means all of them.

    Only `visible` is quadratic work for the host.
    """
    visible = None if segment.visible is None else to_device(segment.visible[rows], device)
    if segment.stops is None:
        return visible
    keys = int(segment.stops.max())
    if segment.has_only_stops and (segment.stops[rows] == keys).all():
        return None
    columns = torch.arange(keys, device=device)
    seen = columns < to_device(segment.stops[rows], device)[:, None]
    if segment.hidden_key is not None:
        seen &= columns != to_device(segment.hidden_key[rows], device)[:, None]
    if visible is not None:
        seen &= visible[:, :keys]
    return seen


def by_head(packed: Tensor, count: int) -> Tensor:
    """From (positions, heads, width) to (sequences, heads, length, width)."""
    return packed.unflatten(0, (count, -1)).transpose(1, 2)


def by_position(mixed: Tensor) -> Tensor:
    """From (sequences, heads, length, width) to (positions, heads * width)."""
    return mixed.transpose(1, 2).flatten(2).flatten(0, 1)


@dataclass(frozen=True)
class Group:
    """The sequences of one attention call: unlimited, uncached ones of equal shape, or any one."""

    queries: slice
    keys: slice
    count: int
    cache: Any = None  # for each layer, (keys and values, 1, heads, columns, head width)
    columns: slice | Tensor | None = None  # of the cache, for all keys but the extra ones
    extra: int = 0
    stop: int | None = None  # no later key is seen
    mask: Tensor | None = None  # (queries, keys)
    is_causal: bool = False
    watch: Watch | None = None

    def attend(self, layer: Layer, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        keys = self.seen(layer, keys, 0)
        values = self.seen(layer, values, 1)
        queries = by_head(queries[self.queries], self.count)
        return by_position(layer.attention(queries, keys, values, self.mask, self.is_causal))

    def show(self, layer: Layer, queries: Tensor, keys: Tensor) -> None:
        """Hands a single sequence's queries and keys to its watch."""
        assert self.watch
        seen = self.seen(layer, keys, 0)[0].transpose(0, 1)
        self.watch(layer.index, queries[self.queries], seen, layer.attention_scale)

    def seen(self, layer: Layer, packed: Tensor, half: int) -> Tensor:
        """Stores the new keys (half 0) or values (half 1), and returns all that may be seen."""
        seen = fresh = by_head(packed[self.keys], self.count)
        if self.cache is not None:
            seen = self.cache[layer.index][half]
            if self.extra:
                seen[:, :, self.columns] = fresh[:, :, : -self.extra]
                seen = torch.cat([seen, fresh[:, :, -self.extra :]], dim=2)
            else:
                seen[:, :, self.columns] = fresh
        return seen if self.stop is None else seen[:, :, : self.stop]


class OneTokenGroup:
    """Sequences that each add one token to their cache, as an autoregressive model's do.

    Such a pass spends much of its time in Python. So the views of every layer are made at once,
    and a sequence then costs one call in each layer.
    """

    def __init__(self, queries: slice, keys: slice, segments: Sequence[Segment]) -> None:
        self.queries = queries
        self.keys = keys
        seen = [segment.cache[..., : segment.start + 1, :] for segment in segments]
        self._seen_keys = [cache[:, 0].unbind() for cache in seen]
        self._seen_values = [cache[:, 1].unbind() for cache in seen]
        self._new_columns = [cache[:, :, 0, :, -1].unbind() for cache in seen]

    def attend(self, layer: Layer, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        index = layer.index
        fresh = torch.stack([keys[self.keys], values[self.keys]], dim=1).unbind()
        torch._foreach_copy_([columns[index] for columns in self._new_columns], fresh)
        # The heads that share a key head become its queries, so that its keys are read once.
        shape = layer.shape
        grouped = queries[self.queries].view(len(fresh), 1, shape.kv_heads, -1, shape.head_width)
        sequences = zip(grouped.unbind(), self._seen_keys, self._seen_values, strict=True)
        mixed = [
            layer.attention(query, key[index], value[index]) for query, key, value in sequences
        ]
        return joined(mixed).flatten(1)


def joined(parts: list[Tensor]) -> Tensor:
    return torch.cat(parts) if len(parts) > 1 else parts[0]


def adds_one_token(segment: Segment) -> bool:
    """Whether the segment is a single token that follows all that it sees of its cache."""
    if len(segment.tokens) != 1 or len(segment.rows) != 1 or segment.cache is None:
        return False
    is_in_order = segment.scattered is None and segment.columns is None and not segment.extra
    if segment.stops is None or segment.is_open or not is_in_order:
        return False
    return segment.has_only_stops and segment.stops[0] == segment.start + 1


def group_segments(
    segments: Sequence[Segment], wanted_only: bool, device: torch.device
) -> list[Group | OneTokenGroup]:
    """With `wanted_only`, the queries are those of the wanted rows alone."""

    def shape(segment: Segment) -> tuple[int, int, Hashable]:
        """A segment with a cache or a limit gets a shape that no other has."""
        query_rows = segment.rows if wanted_only else segment.tokens
        is_plain = segment.cache is None and segment.stops is None and segment.visible is None
        kind: Hashable = id(segment)
        if adds_one_token(segment):
            kind = "one token"
        elif is_plain and not segment.is_open:
            kind = "plain"
        return len(query_rows), len(segment.tokens), kind

    groups: list[Group | OneTokenGroup] = []
    queries = slice(0)
    keys = slice(0)
    for (query_count, length, kind), run in groupby(segments, shape):
        alike = list(run)
        queries = slice(queries.stop, queries.stop + len(alike) * query_count)
        keys = slice(keys.stop, keys.stop + len(alike) * length)
        if kind == "one token":
            groups.append(OneTokenGroup(queries, keys, alike))
        elif kind == "plain":
            groups.append(Group(queries, keys, len(alike)))
        else:
            groups.append(group_of_one(alike[0], queries, keys, wanted_only, device))
    return groups


def group_of_one(
    segment: Segment, queries: slice, keys: slice, wanted_only: bool, device: torch.device
) -> Group:
    columns: slice | Tensor | None = None
    if segment.cache is not None:
        columns = slice(segment.start, segment.start + len(segment.tokens) - segment.extra)
        if segment.scattered is not None or segment.columns is not None:
            columns = to_device(segment.cache_columns, device)
    stop = None if segment.stops is None else int(segment.stops.max())
    rows = segment.rows if wanted_only else ALL
    is_causal = segment.is_causal_prefill and (segment.wants_all_rows or not wanted_only)
    mask = None if is_causal else mask_of(segment, rows, device)
    return Group(
        queries,
        keys,
        1,
        segment.cache,
        columns,
        segment.extra,
        stop,
        mask,
        is_causal,
        segment.watch,
    )
