"""The FLOPs of one sequence's part of a pass, from the model's shapes alone.

As in torch's `FlopCounterMode`, only matrix products count, at two FLOPs for each multiply-add.
Attention counts every query against every key up to the last one that any query sees. Padding is
never counted, so the numbers do not depend on the kernels, the batch or the device.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from dllm_bench.models.networks.architecture import Architecture
from dllm_bench.models.segment import Segment


def linear(inputs: int, outputs: int) -> int:
    """One position through a linear layer."""
    return 2 * inputs * outputs


def gated_mlp(width: int, inner: int) -> int:
    """One position through the gate, up and down layers."""
    return 3 * linear(width, inner)


def attention(queries: int, keys: int, width: int) -> int:
    """The scores, and the mixing of the values. `width` is that of all query heads together."""
    return 2 * queries * linear(width, keys)


def keys_of(segment: Segment, cache_length: int) -> int:
    """How many keys the segment's queries are scored against."""
    if segment.stops is not None:
        return int(segment.stops.max())
    return len(segment.tokens) if segment.cache is None else cache_length + segment.extra


class SegmentFlops(Protocol):
    def __call__(self, segment: Segment, cache_length: int = 0, logits: bool = True) -> int:
        """`cache_length` is that of the segment's cache. A prefill computes no `logits`."""


def uncounted(segment: Segment, cache_length: int = 0, logits: bool = True) -> int:
    """For a network that does not say what its passes cost."""
    return 0


class TransformerFlops:
    """For every family that runs on our own `Transformer`."""

    def __init__(self, shape: Architecture) -> None:
        self._query_width = shape.heads * shape.head_width
        kv_width = shape.kv_heads * shape.head_width
        # These are for one position.
        self._queries_and_keys = linear(shape.width, self._query_width + kv_width)
        self._values = linear(shape.width, kv_width)
        self._feed_forward = [feed_forward(shape, layer) for layer in range(shape.layers)]
        self._output = linear(shape.width, shape.vocabulary)

    def __call__(self, segment: Segment, cache_length: int = 0, logits: bool = True) -> int:
        tokens = len(segment.tokens)
        rows = len(segment.rows)
        *earlier, last = self._feed_forward
        # The last layer takes only the wanted rows beyond its keys and values.
        queries = tokens * len(earlier) + rows
        total = tokens * len(self._feed_forward) * (self._queries_and_keys + self._values)
        total += attention(queries, keys_of(segment, cache_length), self._query_width)
        total += tokens * sum(earlier) + rows * last
        return total + rows * self._output if logits else total

    def reusing(self, segment: Segment, work: Sequence[tuple[int, int]]) -> int:
        """A pass over a cache of features, in place of the usual count.

        `work` has, for each layer, how many rows got new values and how many were computed.
        """
        tokens = len(segment.tokens)
        total = len(segment.rows) * self._output
        for (renewed, computed), after_attention in zip(work, self._feed_forward, strict=True):
            total += renewed * self._values
            total += computed * (self._queries_and_keys + after_attention)
            total += attention(computed, tokens, self._query_width)
        return total

    def attention_weights(self, queries: int, keys: int) -> int:
        """One layer's scores, when they are computed again for a decoder."""
        return queries * linear(self._query_width, keys)


def feed_forward(shape: Architecture, layer: int) -> int:
    """One position through all of a layer that follows attention. Only active experts count."""
    attention_out = linear(shape.heads * shape.head_width, shape.width)
    experts = shape.experts
    if experts is None or layer < experts.first_layer:
        return attention_out + gated_mlp(shape.width, shape.ffn_width)
    active = experts.per_token + experts.shared
    router = linear(shape.width, experts.count)
    return attention_out + router + active * gated_mlp(shape.width, experts.width)


class GemmaFlops:
    """For DiffusionGemma, whose encoder and decoder have the same layers."""

    def __init__(self, text_config: Any) -> None:
        self._config = text_config
        width = text_config.hidden_size
        dense = gated_mlp(width, text_config.intermediate_size)
        experts = text_config.top_k_experts * gated_mlp(width, text_config.moe_intermediate_size)
        router = linear(width, text_config.num_experts)
        self._layers = 0  # for one position, without attention's own products
        self._query_widths = {"sliding_attention": 0, "full_attention": 0}  # summed over layers
        for index, kind in enumerate(text_config.layer_types):
            layer = text_config.per_layer_config[index]
            queries = text_config.num_attention_heads * layer.head_dim
            keys = layer.num_key_value_heads * layer.head_dim
            values = keys if kind == "sliding_attention" else 0  # the others reuse their keys
            self._layers += linear(width, 2 * queries + keys + values) + dense + router + experts
            self._query_widths[kind] += queries
        # Self-conditioning, the output layer, and the soft embedding of the probabilities.
        self._around_decoder = dense + 2 * linear(width, text_config.vocab_size)

    def encode(self, tokens: int, cached: int) -> int:
        """An encoder pass that appends `tokens` positions to the `cached` ones."""
        in_window = min(cached, self._config.sliding_window - 1)
        sliding = attention(tokens, in_window + tokens, self._query_widths["sliding_attention"])
        full = attention(tokens, cached + tokens, self._query_widths["full_attention"])
        return tokens * self._layers + sliding + full

    def denoise(self, tokens: int, cached: int) -> int:
        """A denoising pass over `tokens` live positions, after the `cached` ones."""
        return self.encode(tokens, cached) + tokens * self._around_decoder


class MaskedLMFlops:
    """For any Hugging Face masked LM, whose config names its shapes in a way of its own.

    A pass costs a quadratic in its length, and a constant for each wanted row. Four short passes
    under torch's counter give the four coefficients, also where layers share their weights.
    """

    PROBES = ((8, 1), (16, 1), (24, 1), (24, 2))  # lengths and wanted rows

    def __init__(self, network: Callable[[Sequence[Segment]], Tensor]) -> None:
        from torch.utils.flop_counter import FlopCounterMode  # a slow import

        counted = []
        for length, rows in self.PROBES:
            counter = FlopCounterMode(display=False)
            # The counter does not know the CPU's fused attention.
            with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), counter:
                network([Segment(np.zeros(length, dtype=np.int64), np.arange(rows))])
            counted.append(counter.get_total_flops())
        terms = [self._terms(length, rows) for length, rows in self.PROBES]
        self._coefficients = np.linalg.solve(terms, counted)

    @staticmethod
    def _terms(length: int, rows: int) -> list[int]:
        return [1, length, length**2, rows]

    def __call__(self, segment: Segment, cache_length: int = 0, logits: bool = True) -> int:
        terms = self._terms(len(segment.tokens), len(segment.rows))
        return round(float(self._coefficients @ terms))


class RouterFlops:
    """For a decoder's own small network, of linear layers and attention among its positions."""

    def __init__(self, network: nn.Module) -> None:
        modules = list(network.modules())
        layers = [module for module in modules if isinstance(module, nn.Linear)]
        widths = [each.embed_dim for each in modules if isinstance(each, nn.MultiheadAttention)]
        self._per_position = sum(linear(each.in_features, each.out_features) for each in layers)
        # Attention's output layer is among the linear ones, and its input layer is not.
        self._per_position += sum(linear(width, 3 * width) for width in widths)
        self._attention_width = sum(widths)

    def __call__(self, positions: int) -> int:
        mixing = attention(positions, positions, self._attention_width)
        return positions * self._per_position + mixing
