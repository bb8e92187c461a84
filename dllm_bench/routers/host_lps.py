"""A trained LPS in numpy, on several items at once, with their rows end to end.

It computes what `PositionSelector` does in eval mode. LPS runs between every two passes on a few
dozen rows, so its cost is that of its calls, and numpy's cost a quarter of torch's.
"""

import math
from itertools import accumulate, pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from dllm_bench.routers.networks import PositionSelector

Rows = NDArray[np.float32]


class Linear:
    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self._weight = weight.T.contiguous().numpy()
        self._bias = bias.numpy()

    def __call__(self, rows: Rows) -> Rows:
        return rows @ self._weight + self._bias


class LayerNorm:
    def __init__(self, norm: nn.LayerNorm) -> None:
        width = len(norm.weight)
        self._mean = np.full((width, 1), 1 / width, dtype=np.float32)  # faster than np.mean
        self._weight = norm.weight.numpy()
        self._bias = norm.bias.numpy()
        self._eps = norm.eps

    def __call__(self, rows: Rows) -> Rows:
        centred = rows - rows @ self._mean
        deviation = np.sqrt(np.square(centred) @ self._mean + self._eps)
        return centred / deviation * self._weight + self._bias


def gelu(rows: Rows) -> Rows:
    erf = torch.from_numpy(rows * math.sqrt(0.5)).erf_().numpy()  # scipy's is ten times slower
    return 0.5 * rows * (1 + erf)


class Layer:
    """An encoder layer with its norms first."""

    def __init__(self, layer: nn.TransformerEncoderLayer) -> None:
        attention = layer.self_attn
        self._heads = attention.num_heads
        self._scale = attention.head_dim**-0.5
        self._first_norm = LayerNorm(layer.norm1)
        self._qkv = Linear(attention.in_proj_weight, attention.in_proj_bias)
        self._out = Linear(attention.out_proj.weight, attention.out_proj.bias)
        self._second_norm = LayerNorm(layer.norm2)
        self._up = Linear(layer.linear1.weight, layer.linear1.bias)
        self._down = Linear(layer.linear2.weight, layer.linear2.bias)

    def __call__(self, hidden: Rows, items: list[slice]) -> Rows:
        hidden = hidden + self._out(self._attend(self._first_norm(hidden), items))
        return hidden + self._down(gelu(self._up(self._second_norm(hidden))))

    def _attend(self, hidden: Rows, items: list[slice]) -> Rows:
        # Each is (heads, head width, rows), so that the softmax runs along numpy's fast axis.
        queries, keys, values = self._qkv(hidden).T.copy().reshape(3, self._heads, -1, len(hidden))
        queries *= self._scale
        keys = keys.swapaxes(1, 2)
        # A row of ones below the values sums the weights in the same product.
        values = np.concatenate([values, np.ones_like(values[:, :1])], axis=1)
        mixed = np.empty_like(values)
        for item in items:
            scores = keys[:, item] @ queries[:, :, item]
            scores -= scores.max(axis=1, keepdims=True)
            mixed[:, :, item] = values[:, :, item] @ np.exp(scores, out=scores)
        return (mixed[:, :-1] / mixed[:, -1:]).reshape(-1, len(hidden)).T


class HostLps:
    def __init__(self, network: PositionSelector) -> None:
        embedding, norm, _ = network.embed
        assert isinstance(embedding, nn.Linear) and isinstance(norm, nn.LayerNorm)
        self._embedding = Linear(embedding.weight, embedding.bias)
        self._norm = LayerNorm(norm)
        self._layers = [Layer(layer) for layer in network.encoder.layers]
        self._head = Linear(network.head.weight, network.head.bias)

    def __call__(self, features: Rows, lengths: list[int]) -> Rows:
        """A logit for each row. `lengths` says how many of the rows are each item's."""
        items = [slice(*bounds) for bounds in pairwise(accumulate(lengths, initial=0))]
        hidden = gelu(self._norm(self._embedding(features)))
        for layer in self._layers:
            hidden = layer(hidden, items)
        return self._head(hidden)[:, 0]
