"""A pass over caches of features, in which each layer computes only the rows that are chosen.

At any other row, a layer's output is its present input plus the update that the layer made when it
last computed that row.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from dllm_bench.models.networks.architecture import Architecture
from dllm_bench.models.networks.attention import by_head, by_position, joined
from dllm_bench.models.networks.layer import Layer
from dllm_bench.models.segment import Segment


class Features(NamedTuple):
    """What one layer has stored of one sequence, with a row for each token."""

    keys: Tensor
    values: Tensor
    updates: Tensor  # the sum of attention's and the feed-forward part's outputs


def feature_widths(shape: Architecture) -> list[int]:
    kv_width = shape.kv_heads * shape.head_width
    return [kv_width, kv_width, shape.width]


class ReusingSequence:
    """One segment's part of the pass."""

    def __init__(self, segment: Segment, offset: int, shape: Architecture) -> None:
        assert segment.reuse
        self._reuse = segment.reuse
        self._widths = feature_widths(shape)
        self._all_rows = torch.arange(len(segment.tokens), device=self._reuse.store.device)
        self.offset = offset  # of its first token, among those of the pass

    def start_layer(self, index: int) -> None:
        self._layer = index
        self.stored = Features(*self._reuse.store[index].split(self._widths, dim=1))
        renewed = self._reuse.renewed(index)
        self._is_full = renewed is None
        self.renewed = self._all_rows if renewed is None else renewed

    def choose(self, new_values: Tensor) -> None:
        """Sets the rows to compute, and stores the new values of all the renewed ones."""
        self.chosen = self._all_rows
        if not self._is_full:
            old_values = self.stored.values[self.renewed]
            self.chosen = self._reuse.choose(self._layer, new_values, old_values)
        self.stored.values.index_copy_(0, self.renewed, new_values)

    def attend(self, layer: Layer, queries: Tensor, new_keys: Tensor) -> Tensor:
        self.stored.keys.index_copy_(0, self.chosen, new_keys.flatten(1))
        heads = (-1, layer.shape.head_width)
        keys = by_head(self.stored.keys.unflatten(1, heads), 1)
        values = by_head(self.stored.values.unflatten(1, heads), 1)
        return by_position(layer.attention(queries.transpose(0, 1)[None], keys, values))


class ReusingPass:
    """The linear layers take the chosen rows of all sequences at once."""

    def __init__(self, segments: Sequence[Segment], shape: Architecture) -> None:
        self._sequences = []
        self._tokens = 0
        for segment in segments:
            self._sequences.append(ReusingSequence(segment, self._tokens, shape))
            self._tokens += len(segment.tokens)

    def project(self, layer: Layer, hidden: Tensor, rotary: Tensor) -> Sequence[Tensor]:
        sequences = self._sequences
        for sequence in sequences:
            sequence.start_layer(layer.index)
        renewed = joined([each.offset + each.renewed for each in sequences])
        values = layer.project_values(hidden[renewed])
        parts = values.flatten(1).split([len(each.renewed) for each in sequences])
        for sequence, part in zip(sequences, parts, strict=True):
            sequence.choose(part)
        self._rows = joined([each.offset + each.chosen for each in sequences])
        self._counts = [len(each.chosen) for each in sequences]
        return *layer.project_queries_and_keys(hidden[self._rows], rotary[self._rows]), values

    def attend(self, layer: Layer, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """The values are in the stores already."""
        counts = self._counts
        parts = zip(self._sequences, queries.split(counts), keys.split(counts), strict=True)
        return joined([sequence.attend(layer, *heads) for sequence, *heads in parts])

    def feed_forward(self, layer: Layer, hidden: Tensor, mixed: Tensor) -> Tensor:
        inputs = hidden[self._rows]
        outputs = layer.feed_forward(inputs, mixed)
        updates = (outputs - inputs).split(self._counts)
        for sequence, update in zip(self._sequences, updates, strict=True):
            sequence.stored.updates.index_copy_(0, sequence.chosen, update)
        reused = hidden[: self._tokens] + joined([each.stored.updates for each in self._sequences])
        return reused.index_copy_(0, self._rows, outputs)
