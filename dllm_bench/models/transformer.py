"""The bidirectional transformer behind LLaDA and Dream.

The sequences of a pass are packed end to end, so nothing is padded and attention needs no mask,
which keeps it on the device's flash kernel.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from dllm_bench.models.segment import Segment

# Not cuDNN: it builds a plan for each new sequence length, and most prompts bring one.
ATTENTION_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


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

    @property
    def head_width(self) -> int:
        return self.width // self.heads


@dataclass(frozen=True)
class Group:
    """Packed sequences that share one attention call: equal and uncached, or one cached."""

    packed: slice
    count: int
    start: int
    cache: Tensor | None


def group_segments(segments: Sequence[Segment]) -> list[Group]:
    groups, offset = [], 0
    for _, alike in groupby(segments, key=lambda each: (len(each.tokens), id(each.cache))):
        first, *others = alike
        count = 1 + len(others)
        stop = offset + count * len(first.tokens)
        groups.append(Group(slice(offset, stop), count, first.start, first.cache))
        offset = stop
    return groups


def rotate(heads: Tensor, cos: Tensor, signed_sin: Tensor) -> Tensor:
    """Rotary embedding, in the precision of `cos`."""
    swapped = heads.roll(heads.shape[-1] // 2, dims=-1)
    return torch.addcmul(heads * cos, swapped, signed_sin).to(heads.dtype)


def attend(queries: Tensor, keys: Tensor, values: Tensor, group: Group, layer: int) -> Tensor:
    queries, keys, values = (
        each[group.packed].unflatten(0, (group.count, -1)).transpose(1, 2)
        for each in (queries, keys, values)
    )
    if group.cache is not None:
        own = slice(group.start, group.start + keys.shape[2])
        cached_keys, cached_values = group.cache[layer]
        cached_keys[:, :, own] = keys
        cached_values[:, :, own] = values
        keys, values = cached_keys, cached_values
    mixed = functional.scaled_dot_product_attention(
        queries, keys, values, enable_gqa=keys.shape[1] != queries.shape[1]
    )
    return mixed.transpose(1, 2).flatten(2).flatten(0, 1)


class Layer(nn.Module):
    def __init__(self, shape: Architecture, index: int) -> None:
        super().__init__()
        self.shape, self.index = shape, index
        qkv_width = (shape.heads + 2 * shape.kv_heads) * shape.head_width
        self.attention_norm = nn.RMSNorm(shape.width, shape.norm_eps)
        self.qkv = nn.Linear(shape.width, qkv_width, bias=shape.qkv_bias)
        self.attention_out = nn.Linear(shape.width, shape.width, bias=False)
        self.ffn_norm = nn.RMSNorm(shape.width, shape.norm_eps)
        self.gate_up = nn.Linear(shape.width, 2 * shape.ffn_width, bias=False)
        self.down = nn.Linear(shape.ffn_width, shape.width, bias=False)

    def forward(
        self,
        hidden: Tensor,
        rotary: tuple[Tensor, Tensor],
        groups: list[Group],
        rows: Tensor | None,
    ) -> Tensor:
        heads, kv_heads = self.shape.heads, self.shape.kv_heads
        qkv = self.qkv(self.attention_norm(hidden)).unflatten(1, (-1, self.shape.head_width))
        rotated, values = qkv.split([heads + kv_heads, kv_heads], dim=1)
        queries, keys = rotate(rotated, *rotary).split([heads, kv_heads], dim=1)
        parts = [attend(queries, keys, values, group, self.index) for group in groups]
        mixed = torch.cat(parts) if len(parts) > 1 else parts[0]
        if rows is not None:
            hidden, mixed = hidden[rows], mixed[rows]
        hidden = hidden + self.attention_out(mixed)
        gate, up = self.gate_up(self.ffn_norm(hidden)).chunk(2, dim=-1)
        return hidden + self.down(functional.silu(gate) * up)


class Transformer(nn.Module):
    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.shape = shape
        self.embedding = nn.Embedding(shape.vocabulary, shape.width)
        self.layers = nn.ModuleList(Layer(shape, index) for index in range(shape.layers))
        self.norm = nn.RMSNorm(shape.width, shape.norm_eps)
        self.head = nn.Linear(shape.width, shape.vocabulary, bias=False)

    def forward(self, segments: Sequence[Segment]) -> Tensor:
        tokens, positions, rows = self._pack(segments)
        rotary, groups = self._rotary(positions), group_segments(segments)
        hidden = self.embedding(tokens)
        with sdpa_kernel(ATTENTION_KERNELS):
            for layer in self.layers:
                # Past the last attention, no row needs any other.
                is_last = layer.index == self.shape.layers - 1
                hidden = layer(hidden, rotary, groups, rows if is_last else None)
        return self.head(self.norm(hidden))

    def new_cache(self, length: int) -> Tensor:
        shape = self.shape
        return self.head.weight.new_empty(
            (shape.layers, 2, 1, shape.kv_heads, length, shape.head_width)
        )

    def token_embeddings(self) -> Tensor:
        return self.embedding.weight

    def _pack(self, segments: Sequence[Segment]) -> tuple[Tensor, ...]:
        """Tokens, positions and wanted rows, sent to the device in one transfer."""
        offsets = np.cumsum([0, *(len(each.tokens) for each in segments)])
        packed = np.concatenate(
            [each.tokens for each in segments]
            + [each.start + np.arange(len(each.tokens)) for each in segments]
            + [each.rows + offset for each, offset in zip(segments, offsets, strict=False)]
        )
        total = int(offsets[-1])
        on_device = torch.from_numpy(packed).to(self.head.weight.device)
        return on_device.tensor_split([total, 2 * total])

    def _rotary(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        width = self.shape.head_width
        steps = torch.arange(0, width, 2, device=positions.device, dtype=torch.float32)
        angles = positions[:, None, None] * (1.0 / self.shape.rope_theta ** (steps / width))
        cos, sin = angles.cos(), angles.sin()
        return torch.cat([cos, cos], dim=-1), torch.cat([-sin, sin], dim=-1)
