"""The transformer's layers for a CPU, on oneDNN's prepacked matmuls, which need no compiler.

The activation, the gate and both residual sums are fused into the matmuls.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from dllm_bench.models.networks.architecture import Architecture
from dllm_bench.models.networks.layer import Layer
from dllm_bench.models.networks.transformer import Transformer
from dllm_bench.models.segment import Segment

MAX_SCORES = 1 << 25  # in one attention call; above it the fused kernel saves memory


class Product(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        super().__init__()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(weight.detach(), None)
        self._bias = bias
        self._parts: dict[tuple[int, ...], Product] = {}

    def forward(self, rows: Tensor, activation: str = "none") -> Tensor:
        return torch.ops.mkldnn._linear_pointwise.default(
            rows, self._weight, self._bias, activation, [], ""
        )

    def combined(self, rows: Tensor, operation: str, other: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise.binary(
            rows, other, self._weight, self._bias, operation
        )

    def part(self, outputs: slice) -> "Product":
        """Packed weights have no views. So a part is a copy, which is made when first needed."""
        key = outputs.indices(len(self._weight))
        if key not in self._parts:
            bias = None if self._bias is None else self._bias[outputs]
            self._parts[key] = Product(self._weight.to_dense()[outputs], bias)
        return self._parts[key]


def paired(channels: Tensor, head_width: int) -> Tensor:
    """Puts each RoPE pair side by side, as a complex number. The attention scores do not change."""
    return channels.unflatten(0, (-1, 2, head_width // 2)).transpose(1, 2).flatten(0, 2)


def paired_rows(qkv: Tensor, shape: Architecture) -> Tensor:
    queries_and_keys, values = qkv.tensor_split([(shape.heads + shape.kv_heads) * shape.head_width])
    return torch.cat([paired(queries_and_keys, shape.head_width), values])


def inverse_rms(rows: Tensor, eps: float) -> Tensor:
    length = torch.linalg.vector_norm(rows, dim=-1, keepdim=True)
    return length.square_().div_(rows.shape[-1]).add_(eps).rsqrt_()


class PairedLayer(Layer):
    """The norms and the rotation for a CPU. A subclass adds the products, with `paired_rows`."""

    def __init__(self, plain: Layer) -> None:
        nn.Module.__init__(self)
        shape = plain.shape
        self.shape = shape
        self.index = plain.index
        self.attention_norm = plain.attention_norm
        self.ffn_norm = plain.ffn_norm
        if shape.head_norms:
            norms = [plain.query_norm] * shape.heads + [plain.key_norm] * shape.kv_heads
            gains = torch.cat([norm.weight.detach() for norm in norms])
            self._head_gains = paired(gains, shape.head_width).view(len(norms), -1)

    @property
    def attention_scale(self) -> float:
        return 1.0

    def rotary(self, angles: Tensor) -> Tensor:
        """The queries' rotation also carries attention's scale."""
        shape = self.shape
        turns = torch.complex(angles.cos(), angles.sin())
        scales = [shape.head_width**-0.5] * shape.heads + [1.0] * shape.kv_heads
        return turns * angles.new_tensor(scales)[:, None]

    def normalised(self, hidden: Tensor, norm: nn.RMSNorm) -> Tensor:
        """Equals `norm(hidden)`, with half as many passes over the data."""
        wide = hidden.float()
        scale = inverse_rms(wide, self.shape.norm_eps)
        if wide is hidden:
            return (hidden * scale).mul_(norm.weight)
        return wide.mul_(scale).mul_(norm.weight).to(hidden.dtype)

    def rotated(self, queries_and_keys: Tensor, rotary: Tensor) -> Sequence[Tensor]:
        shape = self.shape
        dtype = queries_and_keys.dtype
        rotated = queries_and_keys.float()
        if shape.head_norms:
            rotated.mul_(inverse_rms(rotated, shape.norm_eps)).mul_(self._head_gains)
        rotated.view(torch.complex64).mul_(rotary)
        if dtype != rotated.dtype:
            # The copy back also lays each head out whole, as attention's matmuls need.
            heads = rotated.transpose(0, 1)
            rotated = heads.to(dtype, memory_format=torch.contiguous_format).transpose(0, 1)
        return rotated.split_with_sizes([shape.heads, shape.kv_heads], dim=1)


class PackedLayer(PairedLayer):
    def __init__(self, plain: Layer) -> None:
        super().__init__(plain)
        bias = paired_rows(plain.qkv.bias, plain.shape) if plain.shape.qkv_bias else None
        self.qkv = Product(paired_rows(plain.qkv.weight, plain.shape), bias)
        self._gate, self._up = map(Product, plain.gate_up.weight.chunk(2))
        self._out = Product(plain.attention_out.weight)
        self._down = Product(plain.down.weight)

    def bucket(self, rows: int) -> int:
        """oneDNN builds a kernel for each new shape, which takes longer than a small pass."""
        if rows == 1:
            return rows
        step = max(8, 2 ** rows.bit_length() // 32)
        return -(-rows // step) * step

    def part_of_qkv(self, normed: Tensor, outputs: slice) -> Tensor:
        return self.qkv.part(outputs).forward(normed)

    def attention(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        """In bf16, two matmuls beat the fused kernel.

        They round the scores to bf16, which is too coarse where a bias makes the scores large, as
        in Dream.
        """
        shape = self.shape
        scores = queries.shape[:3].numel() * keys.shape[2]
        is_grouped = shape.kv_heads != shape.heads
        is_limited = is_causal or mask is not None
        needs_fused = is_grouped or is_limited or shape.qkv_bias or scores > MAX_SCORES
        if queries.dtype == torch.float32 or needs_fused:
            return super().attention(queries, keys, values, mask, is_causal)
        return (queries @ keys.mT).softmax(dim=-1) @ values

    def feed_forward(self, hidden: Tensor, mixed: Tensor) -> Tensor:
        hidden = self._out.combined(mixed, "add", hidden)
        normed = self.normalised(hidden, self.ffn_norm)
        gated = self._up.combined(normed, "mul", self._gate.forward(normed, "swish"))
        return self._down.combined(gated, "add", hidden)


def pack(network: Transformer) -> None:
    """In place and a layer at a time, so that the weights are never held twice."""
    for index in range(len(network.layers)):
        network.layers[index] = PackedLayer(network.layers[index])
    if not network.shape.tied_head:
        network.head = Product(network.head.weight)


@cache
def is_usable(dtype: torch.dtype) -> bool:
    """These operators are private to torch, so a small network is tried against the plain one."""
    if dtype not in (torch.float32, torch.bfloat16):
        return False
    shape = Architecture(8, 32, 1, 2, 2, 48, qkv_bias=False, rope_theta=100.0, norm_eps=1e-5)
    segments = [Segment(np.arange(5), np.arange(5))]
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(0)
        network = Transformer(shape).to(dtype)
        expected = network.hidden(segments)
        try:
            pack(network)
            found = network.hidden(segments)
        except (RuntimeError, AttributeError, TypeError):
            return False
    return torch.allclose(found, expected, atol=0.05)
