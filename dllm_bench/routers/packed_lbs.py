"""A trained LBS on several items at once, with their rows end to end.

It computes what `BlockSelector` does in eval mode. At a router's size, torch's encoder class keeps
the host busy with checks and padding for longer than the device needs for the arithmetic.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from dllm_bench.routers.networks import BlockSelector


class Layer:
    """An encoder layer with its norms last."""

    def __init__(self, layer: nn.TransformerEncoderLayer) -> None:
        attention = layer.self_attn
        self._heads = attention.num_heads
        self._qkv = (attention.in_proj_weight, attention.in_proj_bias)
        self._out = (attention.out_proj.weight, attention.out_proj.bias)
        self._first_norm = (layer.norm1.normalized_shape, layer.norm1.weight, layer.norm1.bias)
        self._up = (layer.linear1.weight, layer.linear1.bias)
        self._down = (layer.linear2.weight, layer.linear2.bias)
        self._second_norm = (layer.norm2.normalized_shape, layer.norm2.weight, layer.norm2.bias)

    def __call__(self, hidden: Tensor, lengths: list[int]) -> Tensor:
        attended = functional.linear(self._attend(hidden, lengths), *self._out)
        hidden = torch.layer_norm(hidden + attended, *self._first_norm)
        inner = functional.gelu(functional.linear(hidden, *self._up))
        return torch.layer_norm(hidden + functional.linear(inner, *self._down), *self._second_norm)

    def _attend(self, hidden: Tensor, lengths: list[int]) -> Tensor:
        qkv = functional.linear(hidden, *self._qkv).view(1, len(hidden), 3, self._heads, -1)
        items = qkv.permute(2, 0, 3, 1, 4).split_with_sizes(lengths, dim=3)
        mixed = []
        for item in items:
            queries, keys, values = item.unbind()
            mixed.append(functional.scaled_dot_product_attention(queries, keys, values))
        return torch.cat(mixed, dim=2).transpose(1, 2).reshape(hidden.shape)


class PackedLbs:
    def __init__(self, network: BlockSelector) -> None:
        first, _, second, norm = network.entropy
        assert isinstance(first, nn.Linear) and isinstance(second, nn.Linear)
        assert isinstance(norm, nn.LayerNorm)
        self._entropy_in = (first.weight, first.bias)
        self._entropy_out = (second.weight, second.bias)
        self._entropy_norm = (norm.normalized_shape, norm.weight, norm.bias)
        # The fusing layer is split by its two inputs, and the token's layer folded into its part.
        self._from_entropy, from_token = network.fuse.weight.T.chunk(2)
        self._from_embedding = network.token.weight.T @ from_token
        self._position = network.position.detach()
        self._layers = [Layer(layer) for layer in network.encoder.layers]
        self._head = (network.head.weight, network.head.bias)

    def __call__(self, entropy: Tensor, embeddings: Tensor, lengths: list[int]) -> Tensor:
        """A logit for each row. `lengths` says how many of the rows are each item's."""
        features = functional.gelu(functional.linear(entropy.unsqueeze(1), *self._entropy_in))
        features = functional.linear(features, *self._entropy_out)
        features = torch.layer_norm(features, *self._entropy_norm)
        hidden = torch.cat([self._position[:length] for length in lengths])
        hidden.addmm_(features, self._from_entropy)
        hidden.addmm_(embeddings, self._from_embedding)
        for layer in self._layers:
            hidden = layer(hidden, lengths)
        return functional.linear(hidden, *self._head).flatten()
