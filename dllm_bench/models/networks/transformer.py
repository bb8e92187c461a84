"""The transformer behind LLaDA, Dream and LLaDA-2. Each segment says who may see whom.

The sequences of a pass are packed end to end, so attention rarely needs a mask, which keeps it on
the device's flash kernel.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from dllm_bench.models.devices.hardware import to_device
from dllm_bench.models.flops import TransformerFlops
from dllm_bench.models.segment import Segment, wanted_rows

# Not cuDNN: it builds a plan for each new sequence length, and most prompts bring one.
ATTENTION_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
Compiler = Callable[[Callable[..., Any]], Callable[..., Any]]


@dataclass(frozen=True)
class Experts:
    count: int
    width: int
    shared: int  # every token goes through this many further experts
    per_token: int
    groups: int
    groups_per_token: int
    scale: float  # the sum of the chosen experts' weights
    first_layer: int  # the layers before it are dense


def without_cudnn(device: torch.device) -> AbstractContextManager[object]:
    return sdpa_kernel(ATTENTION_KERNELS) if device.type == "cuda" else nullcontext()


@dataclass(frozen=True)
class RopeScaling:
    """Llama 3's: slow channels turn `factor` times slower, and fast ones keep their speed."""

    factor: float
    low_freq_factor: float  # a slow channel makes fewer turns than this in the original context
    high_freq_factor: float  # a fast one makes more than this
    original_context: int

    def scaled(self, frequencies: Tensor) -> Tensor:
        turns = frequencies * (self.original_context / math.tau)
        band = self.high_freq_factor - self.low_freq_factor
        fastness = ((turns - self.low_freq_factor) / band).clamp(0, 1)
        return torch.lerp(frequencies / self.factor, frequencies, fastness)


@dataclass(frozen=True)
class Architecture:
    vocabulary: int
    width: int
    layers: int
    heads: int
    kv_heads: int
    ffn_width: int
    qkv_bias: bool
    rope_theta: float
    norm_eps: float
    head_dim: int | None = None  # None: the heads share the width
    rotary_dim: int | None = None  # None: all channels of a head rotate
    head_norms: bool = False  # an RMS norm on each query and key head
    experts: Experts | None = None
    tied_head: bool = False  # the output layer is the embedding matrix
    rope_scaling: RopeScaling | None = None

    @property
    def head_width(self) -> int:
        return self.head_dim or self.width // self.heads

    @property
    def rotary_width(self) -> int:
        return self.rotary_dim or self.head_width


@dataclass(frozen=True)
class Group:
    """The sequences of one attention call: uncached ones of equal shape, or a single cached one."""

    queries: slice
    keys: slice
    count: int
    cache: Tensor | None = None
    columns: slice | Tensor | None = None  # of the cache, for all keys but the extra ones
    extra: int = 0
    mask: Tensor | None = None  # (queries, keys); later keys are not seen


def mask_of(segment: Segment, rows: np.ndarray | slice, device: torch.device) -> Tensor | None:
    """Which keys these rows see. Only `visible` is quadratic work for the host."""
    visible = None if segment.visible is None else to_device(segment.visible[rows], device)
    if segment.stops is None:
        return visible
    columns = torch.arange(int(segment.stops.max()), device=device)
    seen = columns < to_device(segment.stops[rows], device)[:, None]
    if segment.hidden_key is not None:
        seen &= columns != to_device(segment.hidden_key[rows], device)[:, None]
    if visible is not None:
        seen &= visible[:, : len(columns)]
    return seen


def group_segments(
    segments: Sequence[Segment], wanted_only: bool, device: torch.device
) -> list[Group]:
    def shape(segment: Segment) -> tuple[int, ...]:
        """A segment with a cache or a mask gets a shape that no other has."""
        query_rows = segment.rows if wanted_only else segment.tokens
        is_plain = segment.cache is None and segment.stops is None and segment.visible is None
        return len(query_rows), len(segment.tokens), 0 if is_plain else id(segment)

    groups: list[Group] = []
    queries = slice(0)
    keys = slice(0)
    for (query_count, length, _), alike in groupby(segments, shape):
        first, *others = alike
        count = 1 + len(others)
        queries = slice(queries.stop, queries.stop + count * query_count)
        keys = slice(keys.stop, keys.stop + count * length)
        stored = length - first.extra
        columns: slice | Tensor = slice(first.start, first.start + stored)
        if first.scattered is not None and first.cache is not None:
            columns = to_device(first.scattered[:stored], device)
        mask = mask_of(first, first.rows if wanted_only else slice(None), device)
        groups.append(Group(queries, keys, count, first.cache, columns, first.extra, mask))
    return groups


def by_head(packed: Tensor, count: int) -> Tensor:
    """From (positions, heads, width) to (sequences, heads, length, width)."""
    return packed.unflatten(0, (count, -1)).transpose(1, 2)


def stored_in(cache: Tensor, fresh: Tensor, group: Group) -> Tensor:
    """Writes keys or values to their cache, and returns all that the group can attend to."""
    if not group.extra:
        cache[:, :, group.columns] = fresh
        return cache
    cache[:, :, group.columns] = fresh[:, :, : -group.extra]
    return torch.cat([cache, fresh[:, :, -group.extra :]], dim=2)


class Layer(nn.Module):
    def __init__(self, shape: Architecture, index: int) -> None:
        super().__init__()
        self.shape = shape
        self.index = index
        qkv_width = (shape.heads + 2 * shape.kv_heads) * shape.head_width
        self.attention_norm = nn.RMSNorm(shape.width, shape.norm_eps)
        self.qkv = nn.Linear(shape.width, qkv_width, bias=shape.qkv_bias)
        if shape.head_norms:
            self.query_norm = nn.RMSNorm(shape.head_width, shape.norm_eps)
            self.key_norm = nn.RMSNorm(shape.head_width, shape.norm_eps)
        self.attention_out = nn.Linear(shape.heads * shape.head_width, shape.width, bias=False)
        self.ffn_norm = nn.RMSNorm(shape.width, shape.norm_eps)
        self.add_feed_forward()

    def add_feed_forward(self) -> None:
        self.gate_up = nn.Linear(self.shape.width, 2 * self.shape.ffn_width, bias=False)
        self.down = nn.Linear(self.shape.ffn_width, self.shape.width, bias=False)

    def set_precision(self, dtype: torch.dtype) -> None:
        self.to(dtype)

    @property
    def can_be_captured(self) -> bool:
        """Whether a CUDA graph can record this layer."""
        return True

    def forward(
        self, hidden: Tensor, rotary: Any, groups: list[Group], rows: Tensor | None
    ) -> Tensor:
        queries, keys, values = self.project(hidden, rotary)
        if rows is not None:
            hidden, queries = hidden[rows], queries[rows]
        parts = [self._attend(queries, keys, values, group) for group in groups]
        padding = len(hidden) - groups[-1].queries.stop
        if padding:
            parts.append(hidden[-padding:])
        return self.feed_forward(hidden, torch.cat(parts) if len(parts) > 1 else parts[0])

    def bucket(self, rows: int) -> int:
        """The row count after padding. No real row attends to the padding."""
        return rows

    def rotary(self, angles: Tensor) -> Any:
        """What `project` needs of a pass's positions; the same for every layer."""
        cos, sin = angles.cos(), angles.sin()
        return torch.cat([cos, cos], dim=-1), torch.cat([-sin, sin], dim=-1)

    def project(self, hidden: Tensor, rotary: Any) -> Sequence[Tensor]:
        """Queries, keys and values. The rotation is done in fp32."""
        shape = self.shape
        (cos, signed_sin) = rotary
        qkv = self.qkv(self.attention_norm(hidden)).unflatten(1, (-1, shape.head_width))
        queries_and_keys, values = qkv.split([shape.heads + shape.kv_heads, shape.kv_heads], dim=1)
        if shape.head_norms:
            queries, keys = queries_and_keys.split([shape.heads, shape.kv_heads], dim=1)
            queries_and_keys = torch.cat([self.query_norm(queries), self.key_norm(keys)], dim=1)
        turning = queries_and_keys[..., : shape.rotary_width]
        swapped = turning.roll(shape.rotary_width // 2, dims=-1)
        rotated = torch.addcmul(turning * cos, swapped, signed_sin).to(hidden.dtype)
        if shape.rotary_width < shape.head_width:
            rotated = torch.cat([rotated, queries_and_keys[..., shape.rotary_width :]], dim=-1)
        return *rotated.split([shape.heads, shape.kv_heads], dim=1), values

    def attention(
        self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None
    ) -> Tensor:
        is_grouped = self.shape.kv_heads != self.shape.heads
        return functional.scaled_dot_product_attention(
            queries, keys, values, mask, enable_gqa=is_grouped
        )

    def feed_forward(self, hidden: Tensor, mixed: Tensor) -> Tensor:
        hidden = hidden + self.attention_out(mixed)
        gate, up = self.gate_up(self.ffn_norm(hidden)).chunk(2, dim=-1)
        return hidden + self.down(functional.silu(gate) * up)

    def fused_feed_forward(self, fused: Compiler, hidden: Tensor, mixed: Tensor) -> Tensor:
        """`feed_forward`, with as much of it compiled as can be."""
        return fused(type(self).feed_forward)(self, hidden, mixed)

    def _attend(self, queries: Tensor, keys: Tensor, values: Tensor, group: Group) -> Tensor:
        keys, values = (by_head(part[group.keys], group.count) for part in (keys, values))
        if group.cache is not None:
            cached_keys, cached_values = group.cache[self.index]
            keys = stored_in(cached_keys, keys, group)
            values = stored_in(cached_values, values, group)
        if group.mask is not None:
            keys, values = (part[:, :, : group.mask.shape[1]] for part in (keys, values))
        queries = by_head(queries[group.queries], group.count)
        mixed = self.attention(queries, keys, values, group.mask)
        return mixed.transpose(1, 2).flatten(2).flatten(0, 1)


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
        self.embedding = nn.Embedding(shape.vocabulary, shape.width)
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

    def rotary(self, positions: Tensor) -> Any:
        width = self.shape.rotary_width
        steps = torch.arange(0, width, 2, device=positions.device, dtype=torch.float32)
        frequencies = 1.0 / self.shape.rope_theta ** (steps / width)
        if self.shape.rope_scaling:
            frequencies = self.shape.rope_scaling.scaled(frequencies)
        return self.layers[0].rotary(positions[:, None, None] * frequencies)

    def _hidden(self, segments: Sequence[Segment]) -> Tensor:
        tokens, positions, rows = self._pack(segments)
        *earlier, last = self.layers
        rotary = self.rotary(positions)
        groups = group_segments(segments, False, tokens.device)
        hidden = self.embedding(tokens)
        with without_cudnn(tokens.device):
            for layer in earlier:
                hidden = layer(hidden, rotary, groups, None)
            # For rows whose logits are not wanted, the last layer needs only keys and values.
            hidden = last(hidden, rotary, group_segments(segments, True, tokens.device), rows)
        return self.norm(hidden)

    def new_cache(self, length: int) -> Tensor:
        shape = self.shape
        return self.embedding.weight.new_zeros(
            (shape.layers, 2, 1, shape.kv_heads, length, shape.head_width)
        )

    def token_embeddings(self) -> Tensor:
        return self.embedding.weight

    def _pack(self, segments: Sequence[Segment]) -> tuple[Tensor, ...]:
        """Tokens, positions and wanted rows, sent to the device in one transfer."""
        parts = (
            [segment.tokens for segment in segments],
            [segment.positions for segment in segments],
            wanted_rows(segments),
        )
        joined = [np.concatenate(part) for part in parts]
        sizes = [self.layers[0].bucket(len(part)) for part in joined]
        packed = np.concatenate([*map(np.resize, joined, sizes)])
        return to_device(packed, self.embedding.weight.device).split(sizes)
