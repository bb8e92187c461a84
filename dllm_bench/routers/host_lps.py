"""A trained LPS in numpy, on several items at once.

It computes what `PositionSelector` does in eval mode. LPS runs between every two passes on a few
dozen positions, so its cost is that of its calls, and numpy's calls cost far less than torch's.
Each array has a column for each position, with the items end to end, since numpy is fastest along
the last axis.
"""

import math
from itertools import accumulate, pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from dllm_bench.routers.networks import PositionSelector

Array = NDArray[np.float32]


def weights_of(module: nn.Module) -> tuple[Array, Array]:
    """The weight, and the bias as a column."""
    assert isinstance(module, nn.Linear | nn.LayerNorm)
    return module.weight.numpy(), module.bias.numpy()[:, None]


class Linear:
    def __init__(self, weight: Array, bias: Array) -> None:
        self._weight = weight
        self._bias = bias

    def __call__(self, inputs: Array) -> Array:
        outputs = self._weight.dot(inputs)
        outputs += self._bias
        return outputs


class NormedLinear:
    """A layer norm and then a linear layer, into which the norm's weights are folded."""

    def __init__(self, norm: nn.LayerNorm, weight: Array, bias: Array) -> None:
        scale, shift = weights_of(norm)
        self._linear = Linear(weight * scale, bias + weight @ shift)
        # A product with this takes each column's mean faster than np.mean does.
        self._mean = np.full(len(scale), 1 / len(scale), dtype=np.float32)
        self._eps = norm.eps

    def __call__(self, inputs: Array) -> Array:
        centred = inputs - self._mean.dot(inputs)
        centred /= np.sqrt(self._mean.dot(np.square(centred)) + self._eps)
        return self._linear(centred)


def gelu(inputs: Array) -> Array:
    outputs = inputs * math.sqrt(0.5)
    torch.from_numpy(outputs).erf_()  # scipy's erf is ten times slower
    outputs += 1
    outputs *= inputs
    outputs *= 0.5
    return outputs


class Layer:
    """An encoder layer with its norms first."""

    def __init__(self, layer: nn.TransformerEncoderLayer) -> None:
        attention = layer.self_attn
        self._head_shape = (attention.num_heads, attention.head_dim)
        scales = np.ones((3 * attention.embed_dim, 1), dtype=np.float32)
        scales[: attention.embed_dim] = attention.head_dim**-0.5  # of the queries
        self._qkv = NormedLinear(
            layer.norm1,
            scales * attention.in_proj_weight.numpy(),
            scales * attention.in_proj_bias.numpy()[:, None],
        )
        self._out = Linear(*weights_of(attention.out_proj))
        self._up = NormedLinear(layer.norm2, *weights_of(layer.linear1))
        self._down = Linear(*weights_of(layer.linear2))

    def __call__(self, hidden: Array, items: list[slice], longest: int) -> Array:
        hidden = hidden + self._out(self._attend(hidden, items, longest))
        return hidden + self._down(gelu(self._up(hidden)))

    def _attend(self, hidden: Array, items: list[slice], longest: int) -> Array:
        """The products are taken item by item, and the softmax for all items at once."""
        queries, keys, values = self._qkv(hidden).reshape(3, *self._head_shape, -1)
        keys = keys.swapaxes(1, 2)
        heads, _, positions = queries.shape
        scores = np.full((longest, heads, positions), -np.inf, dtype=np.float32)
        by_head = scores.swapaxes(0, 1)
        item_scores = [by_head[:, : item.stop - item.start, item] for item in items]
        for item, view in zip(items, item_scores, strict=True):
            np.matmul(keys[:, item], queries[:, :, item], out=view)
        scores -= scores.max(axis=0)
        np.exp(scores, out=scores)
        mixed = np.empty_like(values)
        for item, view in zip(items, item_scores, strict=True):
            np.matmul(values[:, :, item], view, out=mixed[:, :, item])
        mixed /= scores.sum(axis=0)[:, None]
        return mixed.reshape(hidden.shape)


class HostLps:
    def __init__(self, network: PositionSelector) -> None:
        embedding, norm, _ = network.embed
        assert isinstance(norm, nn.LayerNorm)
        self._embedding = Linear(*weights_of(embedding))
        identity = np.eye(len(norm.weight), dtype=np.float32)
        self._norm = NormedLinear(norm, identity, np.zeros_like(identity[:, :1]))
        self._layers = [Layer(layer) for layer in network.encoder.layers]
        self._head = Linear(*weights_of(network.head))

    def __call__(self, features: Array, lengths: list[int]) -> Array:
        """A logit for each row of `features`. `lengths` says how many rows are each item's."""
        items = [slice(*bounds) for bounds in pairwise(accumulate(lengths, initial=0))]
        hidden = gelu(self._norm(self._embedding(features.T)))
        for layer in self._layers:
            hidden = layer(hidden, items, max(lengths))
        return self._head(hidden)[0]
