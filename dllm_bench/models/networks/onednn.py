"""The transformer's layers for a CPU, on oneDNN's prepacked matmuls, which need no compiler.

The activation, the gate and both residual sums are fused into the matmuls.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from dllm_bench.models.networks.transformer import Architecture, Group, Layer, Transformer

MAX_SCORES = 1 << 25  # in one attention call; above it the fused kernel saves memory


class Product(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        super().__init__()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(weight.detach(), None)
        self._bias = bias

    def forward(self, rows: Tensor, activation: str = "none") -> Tensor:
        return torch.ops.mkldnn._linear_pointwise.default(
            rows, self._weight, self._bias, activation, [], ""
        )

    def combined(self, rows: Tensor, operation: str, other: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise.binary(
            rows, other, self._weight, self._bias, operation
        )


def paired_rows(qkv: Tensor, shape: Architecture) -> Tensor:
    """Puts each RoPE pair side by side, as a complex number. The attention scores do not change."""
    queries_and_keys, values = qkv.tensor_split([(shape.heads + shape.kv_heads) * shape.head_width])
    halves = queries_and_keys.unflatten(0, (-1, 2, shape.head_width // 2))
    return torch.cat([halves.transpose(1, 2).flatten(0, 2), values])


def normalised(hidden: Tensor, norm: nn.RMSNorm) -> Tensor:
    """Equals `norm(hidden)`, with half as many passes over the data on a CPU."""
    wide = hidden.float()
    scale = torch.linalg.vector_norm(wide, dim=1, keepdim=True).square_()
    scale = scale.div_(hidden.shape[1]).add_(norm.eps or 0.0).rsqrt_()
    scaled = wide * scale if wide is hidden else wide.mul_(scale)
    return scaled.mul_(norm.weight).to(hidden.dtype)


class PackedLayer(Layer):
    def __init__(self, plain: Layer) -> None:
        nn.Module.__init__(self)
        shape = plain.shape
        self.shape = shape
        self.index = plain.index
        self.attention_norm = plain.attention_norm
        self.ffn_norm = plain.ffn_norm
        bias = paired_rows(plain.qkv.bias, shape) if shape.qkv_bias else None
        self._qkv = Product(paired_rows(plain.qkv.weight, shape), bias)
        self._gate, self._up = map(Product, plain.gate_up.weight.chunk(2))
        self._out = Product(plain.attention_out.weight)
        self._down = Product(plain.down.weight)

    def bucket(self, rows: int) -> int:
        """oneDNN builds a kernel for each new shape, which takes longer than a small pass."""
        step = max(8, 2 ** rows.bit_length() // 32)
        return -(-rows // step) * step

    def rotary(self, angles: Tensor) -> Any:
        """The queries' rotation also carries attention's scale."""
        shape = self.shape
        turns = torch.complex(angles.cos(), angles.sin())
        scales = [shape.head_width**-0.5] * shape.heads + [1.0] * shape.kv_heads
        return turns * angles.new_tensor(scales)[:, None]

    def project(self, hidden: Tensor, rotary: Any) -> Sequence[Tensor]:
        shape = self.shape
        qkv = self._qkv.forward(normalised(hidden, self.attention_norm))
        qkv = qkv.view(len(hidden), -1, shape.head_width)
        queries_and_keys, values = qkv.split([shape.heads + shape.kv_heads, shape.kv_heads], dim=1)
        rotated = queries_and_keys.float()
        rotated.view(torch.complex64).mul_(rotary)
        if hidden.dtype != rotated.dtype:
            # The copy back also lays each head out whole, as attention's matmuls need.
            heads = rotated.transpose(0, 1)
            rotated = heads.to(hidden.dtype, memory_format=torch.contiguous_format).transpose(0, 1)
        return *rotated.split([shape.heads, shape.kv_heads], dim=1), values

    def attention(
        self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None
    ) -> Tensor:
        """In bf16, two matmuls beat the fused kernel.

        They round the scores to bf16, which is too coarse where a bias makes the scores large, as
        in Dream.
        """
        shape = self.shape
        scores = queries.shape[:3].numel() * keys.shape[2]
        is_grouped = shape.kv_heads != shape.heads
        needs_fused = is_grouped or shape.qkv_bias or scores > MAX_SCORES or mask is not None
        if queries.dtype == torch.float32 or needs_fused:
            return functional.scaled_dot_product_attention(
                queries, keys, values, mask, scale=1.0, enable_gqa=is_grouped
            )
        return (queries @ keys.mT).softmax(dim=-1) @ values

    def feed_forward(self, hidden: Tensor, mixed: Tensor) -> Tensor:
        hidden = self._out.combined(mixed, "add", hidden)
        normed = normalised(hidden, self.ffn_norm)
        gated = self._up.combined(normed, "mul", self._gate.forward(normed, "swish"))
        return self._down.combined(gated, "add", hidden)


def pack(network: Transformer) -> None:
    """In place and a layer at a time, so that the weights are never held twice."""
    for index in range(len(network.layers)):
        network.layers[index] = PackedLayer(network.layers[index])
    network.head = Product(network.head.weight)


@cache
def is_usable(dtype: torch.dtype) -> bool:
    """These operators are private to torch, so a small layer is tried against the plain one."""
    if dtype not in (torch.float32, torch.bfloat16):
        return False
    shape = Architecture(8, 32, 1, 2, 2, 48, qkv_bias=False, rope_theta=100.0, norm_eps=1e-5)
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(0)
        plain = Layer(shape, 0).to(dtype)
        hidden = torch.randn(5, shape.width).to(dtype)
        angles = torch.randn(5, 1, 8)
        whole = [Group(slice(5), slice(5), 1)]
        try:
            layers = (plain, PackedLayer(plain))
            expected, found = (layer(hidden, layer.rotary(angles), whole, None) for layer in layers)
        except (RuntimeError, AttributeError, TypeError):
            return False
    return torch.allclose(found, expected, atol=0.05)
