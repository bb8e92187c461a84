"""One layer of the transformer, in the parts that a pass calls in turn."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from dllm_bench.models.networks.architecture import Architecture

Compiler = Callable[[Callable[..., Any]], Callable[..., Any]]


class Layer(nn.Module):
    def __init__(self, shape: Architecture, index: int) -> None:
        super().__init__()
        self.shape = shape
        self.index = index
        qkv_width = (shape.heads + 2 * shape.kv_heads) * shape.head_width
        self.attention_norm = nn.RMSNorm(shape.width, shape.norm_eps)
        self.qkv: Any = nn.Linear(shape.width, qkv_width, bias=shape.qkv_bias)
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

    @property
    def is_last(self) -> bool:
        return self.index == self.shape.layers - 1

    @property
    def attention_scale(self) -> float:
        """What the product of a query and a key is multiplied by, before the softmax."""
        return self.shape.head_width**-0.5

    def bucket(self, rows: int) -> int:
        """The row count after padding. No real row attends to the padding."""
        return rows

    def rotary(self, angles: Tensor) -> Tensor:
        """What `rotated` needs, with a row for each position. It is the same for every layer."""
        cos, sin = angles.cos(), angles.sin()
        return torch.cat([cos, cos, -sin, sin], dim=-1).unflatten(-1, (2, -1))

    def project(self, hidden: Tensor, rotary: Tensor) -> Sequence[Tensor]:
        """Queries, keys and values, each (rows, heads, head width)."""
        shape = self.shape
        qkv = self.qkv.forward(self.normalised(hidden, self.attention_norm))
        heads = qkv.view(-1, shape.heads + 2 * shape.kv_heads, shape.head_width)
        sizes = [shape.heads + shape.kv_heads, shape.kv_heads]
        queries_and_keys, values = heads.split_with_sizes(sizes, dim=1)
        return *self.rotated(queries_and_keys, rotary), values

    def project_values(self, hidden: Tensor) -> Tensor:
        """The values alone, for a pass that needs them at more positions than the rest."""
        return self._project_part(hidden, is_values=True)

    def project_queries_and_keys(self, hidden: Tensor, rotary: Tensor) -> Sequence[Tensor]:
        return self.rotated(self._project_part(hidden, is_values=False), rotary)

    def _project_part(self, hidden: Tensor, is_values: bool) -> Tensor:
        shape = self.shape
        first_value = (shape.heads + shape.kv_heads) * shape.head_width
        outputs = slice(first_value, None) if is_values else slice(first_value)
        part = self.part_of_qkv(self.normalised(hidden, self.attention_norm), outputs)
        return part.unflatten(1, (-1, shape.head_width))

    def part_of_qkv(self, normed: Tensor, outputs: slice) -> Tensor:
        bias = self.qkv.bias[outputs] if self.shape.qkv_bias else None
        return functional.linear(normed, self.qkv.weight[outputs], bias)

    def normalised(self, hidden: Tensor, norm: nn.RMSNorm) -> Tensor:
        return norm(hidden)

    def rotated(self, queries_and_keys: Tensor, rotary: Tensor) -> Sequence[Tensor]:
        """The queries and the keys, after their norms. The rotation is done in fp32."""
        shape = self.shape
        cos, signed_sin = rotary.unbind(-2)
        if shape.head_norms:
            queries, keys = queries_and_keys.split([shape.heads, shape.kv_heads], dim=1)
            queries_and_keys = torch.cat([self.query_norm(queries), self.key_norm(keys)], dim=1)
        turning = queries_and_keys[..., : shape.rotary_width]
        swapped = turning.roll(shape.rotary_width // 2, dims=-1)
        rotated = torch.addcmul(turning * cos, swapped, signed_sin).to(turning.dtype)
        if shape.rotary_width < shape.head_width:
            rotated = torch.cat([rotated, queries_and_keys[..., shape.rotary_width :]], dim=-1)
        return rotated.split([shape.heads, shape.kv_heads], dim=1)

    def attention(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        """Each of the three is (sequences, heads, length, head width)."""
        return functional.scaled_dot_product_attention(
            queries,
            keys,
            values,
            mask,
            is_causal=is_causal,
            scale=self.attention_scale,
            enable_gqa=queries.shape[1] != keys.shape[1],
        )

    def feed_forward(self, hidden: Tensor, mixed: Tensor) -> Tensor:
        hidden = hidden + self.attention_out(mixed)
        gate, up = self.gate_up(self.ffn_norm(hidden)).chunk(2, dim=-1)
        return hidden + self.down(functional.silu(gate) * up)

    def fused_feed_forward(self, fused: Compiler, hidden: Tensor, mixed: Tensor) -> Tensor:
        """`feed_forward`, with as much of it compiled as can be."""
        return fused(type(self).feed_forward)(self, hidden, mixed)
