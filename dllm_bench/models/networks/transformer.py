"""The transformer behind every family but DiffusionGemma. Each segment says who may see whom."""

from collections.abc import Sequence
from typing import Any, Protocol, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dllm_bench.models.devices.hardware import to_device
from dllm_bench.models.flops import TransformerFlops
from dllm_bench.models.networks.architecture import Architecture
from dllm_bench.models.networks.attention import (
    Group,
    OneTokenGroup,
    group_segments,
    joined,
    without_cudnn,
)
from dllm_bench.models.networks.features import ReusingPass, feature_widths
from dllm_bench.models.networks.layer import Layer
from dllm_bench.models.segment import Segment, in_parts, wanted_rows


class Points(Protocol):
    """The named points of the loop over layers. Each kind of pass says what happens at them."""

    def project(self, layer: Layer, hidden: Tensor, rotary: Tensor) -> Sequence[Tensor]:
        """Queries, keys and values. A cache of features chooses here which rows are computed."""

    def attend(self, layer: Layer, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """Stores the keys and values, and mixes the values. A segment's `watch` is called here."""

    def feed_forward(self, layer: Layer, hidden: Tensor, mixed: Tensor) -> Tensor:
        """The layer's output, from its input and attention's."""


class PlainPass:
    """For rows whose logits are not wanted, the last layer needs only keys and values."""

    def __init__(
        self,
        groups: Sequence[Group | OneTokenGroup],
        last_groups: Sequence[Group | OneTokenGroup],
        rows: Tensor,
    ) -> None:
        """`last_groups` have the queries of the wanted `rows` alone."""
        self._groups = groups
        self._last_groups = last_groups
        self._rows = rows
        self._watched = [each for each in groups if isinstance(each, Group) and each.watch]

    def project(self, layer: Layer, hidden: Tensor, rotary: Tensor) -> Sequence[Tensor]:
        return layer.project(hidden, rotary)

    def attend(self, layer: Layer, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        for group in self._watched:
            group.show(layer, queries, keys)
        groups = self._groups
        if layer.is_last:
            groups = self._last_groups
            queries = queries[self._rows]
        parts = [group.attend(layer, queries, keys, values) for group in groups]
        real_rows = groups[-1].queries.stop
        if real_rows < queries.shape[0]:
            parts.append(queries[real_rows:].flatten(1))  # any values will do for the padding
        return joined(parts)

    def feed_forward(self, layer: Layer, hidden: Tensor, mixed: Tensor) -> Tensor:
        return layer.feed_forward(hidden[self._rows] if layer.is_last else hidden, mixed)


def new_layer(shape: Architecture, index: int) -> Layer:
    if shape.experts is None or index < shape.experts.first_layer:
        return Layer(shape, index)
    from dllm_bench.models.networks.experts import ExpertLayer  # a slow import

    return ExpertLayer(shape, index)


class TiedHead(nn.Module):
    """It shares the embedding's module, since `to_empty` would untie a shared parameter."""

    def __init__(self, embedding: nn.Embedding) -> None:
        super().__init__()
        self.embedding = embedding

    @property
    def weight(self) -> Tensor:
        return self.embedding.weight

    def forward(self, hidden: Tensor) -> Tensor:
        return functional.linear(hidden, self.weight)


class Transformer(nn.Module):
    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.shape = shape
        self.flops = TransformerFlops(shape)
        table = torch.empty(shape.vocabulary, shape.width)
        if not table.is_meta:  # there, drawing would import the compiler, which takes seconds
            table.normal_()
        self.embedding: Any = nn.Embedding.from_pretrained(table, freeze=False)
        self.layers: Any = nn.ModuleList(new_layer(shape, index) for index in range(shape.layers))
        self.norm = nn.RMSNorm(shape.width, shape.norm_eps)
        self.head: Any
        if shape.tied_head:
            self.head = TiedHead(self.embedding)
        else:
            self.head = nn.Linear(shape.width, shape.vocabulary, bias=False)

    def in_precision(self, dtype: torch.dtype) -> Self:
        """Like `to`, but each layer decides what must stay in fp32."""
        for module in (self.embedding, self.norm, self.head):
            module.to(dtype)
        for layer in self.layers:
            layer.set_precision(dtype)
        return self

    def forward(self, segments: Sequence[Segment]) -> Tensor:
        return self.head(self._hidden(segments))[: sum(len(segment.rows) for segment in segments)]

    def hidden(self, segments: Sequence[Segment]) -> Tensor:
        """What the output layer reads, for the wanted rows."""
        return self._hidden(segments)[: sum(len(segment.rows) for segment in segments)]

    def rotary(self, positions: Tensor) -> Tensor:
        width = self.shape.rotary_width
        steps = torch.arange(0, width, 2, device=positions.device, dtype=torch.float32)
        frequencies = 1.0 / self.shape.rope_theta ** (steps / width)
        if self.shape.rope_scaling:
            frequencies = self.shape.rope_scaling.scaled(frequencies)
        return self.layers[0].rotary(positions[:, None, None] * frequencies)

    def through_layers(self, tokens: Tensor, positions: Tensor, points: Points) -> Tensor:
        """The one loop over layers, for every kind of pass."""
        hidden = self.embedding(tokens)
        rotary = self.rotary(positions)
        for layer in self.layers:
            queries, keys, values = points.project(layer, hidden, rotary)
            mixed = points.attend(layer, queries, keys, values)
            hidden = points.feed_forward(layer, hidden, mixed)
        return self.norm(hidden)

    def new_cache(self, length: int) -> Tensor:
        shape = self.shape
        return self.norm.weight.new_zeros(
            (shape.layers, 2, 1, shape.kv_heads, length, shape.head_width)
        )

    def new_features(self, length: int) -> Tensor:
        """An empty store for `Segment.reuse`."""
        shape = self.shape
        return self.norm.weight.new_zeros(shape.layers, length, sum(feature_widths(shape)))

    def token_embeddings(self) -> Tensor:
        return self.embedding.weight

    def _hidden(self, segments: Sequence[Segment]) -> Tensor:
        """The wanted rows, perhaps followed by padding."""
        with without_cudnn(self.norm.weight.device):
            return in_parts(segments, lambda each: each.reuse is None, self._hidden_of_alike)

    def _hidden_of_alike(self, segments: Sequence[Segment]) -> Tensor:
        tokens, positions, rows = self._pack(segments)
        if segments[0].reuse is not None:
            return self.through_layers(tokens, positions, ReusingPass(segments, self.shape))[rows]
        groups = group_segments(segments, False, tokens.device)
        last_groups = groups
        if not all(segment.wants_all_rows for segment in segments):
            last_groups = group_segments(segments, True, tokens.device)
        return self.through_layers(tokens, positions, PlainPass(groups, last_groups, rows))

    def _pack(self, segments: Sequence[Segment]) -> tuple[Tensor, ...]:
        """Tokens, positions and wanted rows, sent to the device in one transfer."""
        parts = (
            [segment.tokens for segment in segments],
            [segment.positions for segment in segments],
            wanted_rows(segments),
        )
        arrays = [np.concatenate(part) for part in parts]
        sizes = [self.layers[0].bucket(len(part)) for part in arrays]
        packed = np.concatenate([*map(np.resize, arrays, sizes)])
        return to_device(packed, self.norm.weight.device).split(sizes)
