"""The static pass of a masked, block-causal or autoregressive model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from dllm_bench.models.devices.hardware import to_device
from dllm_bench.models.networks.layer import Compiler, Layer
from dllm_bench.models.networks.transformer import Transformer
from dllm_bench.models.segment import Segment, in_parts, wanted_rows
from dllm_bench.models.static.attention import Attention
from dllm_bench.models.static.cache import Cache
from dllm_bench.models.static.layout import Shape, Span, padded
from dllm_bench.models.static.probes import masked_outputs
from dllm_bench.models.static.runner import Runner
from dllm_bench.models.static.self_check import check_static


def span_of(segment: Segment) -> Span:
    tokens = len(segment.tokens)
    slot = segment.cache
    keys = tokens if slot is None else slot.length + segment.extra
    stop = keys if segment.stops is None else segment.stops
    limits: dict[str, Any] = {"hidden_key": segment.hidden_key, "visible": segment.visible}
    if slot is None:
        return Span(tokens, stop, **limits)
    columns = np.concatenate([segment.cache_columns, np.arange(slot.length, keys)])
    return Span(tokens, stop, slot=slot.index, columns=columns, **limits)


def route_of(segment: Segment) -> str:
    """Segments of one route share a pass.

    A causal prefill runs on the plain layers, where its attention needs no mask. That also keeps
    the one-token passes beside it in their graph.
    """
    if segment.is_open or segment.is_causal_prefill:
        return "plain"
    return "uncached" if segment.cache is None else "cached"


class StaticPass:
    """The points of the loop over layers, with compiled parts and attention over rectangles."""

    def __init__(self, attention: Attention, cache: Cache | None, fused: Compiler) -> None:
        self._attention = attention
        self._cache = cache
        self._fused = fused

    def project(self, layer: Layer, hidden: Tensor, rotary: Tensor) -> Sequence[Tensor]:
        return self._fused(type(layer).project)(layer, hidden, rotary)

    def attend(self, layer: Layer, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        cache = self._cache.layers[layer.index] if self._cache else None
        return self._attention(queries, keys, values, cache)

    def feed_forward(self, layer: Layer, hidden: Tensor, mixed: Tensor) -> Tensor:
        return layer.fused_feed_forward(self._fused, hidden, mixed)


class StaticTransformer:
    """Runs the weights of `plain`. Once its runner has given up, `plain` runs the passes too."""

    def __init__(self, plain: Transformer) -> None:
        self.plain = plain
        self.flops = plain.flops
        self.shape = shape = plain.shape
        table = plain.token_embeddings()
        self._cache = Cache(shape.layers, shape.kv_heads, shape.head_width, table)
        can_capture = all(layer.can_be_captured for layer in plain.layers)
        self.runner = Runner(table.device, [self._cache], can_capture)

    @classmethod
    def checked(cls, plain: Transformer) -> Self:
        static = cls(plain)
        check_static(static.runner, static, plain, masked_outputs, [plain.embedding])
        return static

    def __call__(self, segments: Sequence[Segment]) -> Tensor:
        return self.head(self.hidden(segments))

    def hidden(self, segments: Sequence[Segment]) -> Tensor:
        if not self.runner.is_on:
            return self.plain.hidden(segments)
        resets = self.runner.resets
        try:
            return in_parts(segments, route_of, self._hidden)
        except Exception:
            # A cache belongs to its path, so only the engine can start a cached item again.
            has_state = any(segment.cache is not None or segment.is_open for segment in segments)
            if has_state or self.runner.resets == resets:
                raise
        return self.hidden(segments)

    def head(self, hidden: Tensor) -> Tensor:
        return self.plain.head(hidden)

    def new_cache(self, length: int) -> Any:
        return self.runner.slots.take(length) if self.runner.is_on else self.plain.new_cache(length)

    def new_features(self, length: int) -> Tensor:
        return self.plain.new_features(length)

    def token_embeddings(self) -> Tensor:
        return self.plain.token_embeddings()

    def _hidden(self, segments: Sequence[Segment]) -> Tensor:
        """The choice of rows and the output layer stay outside the graph, as their sizes vary."""
        if route_of(segments[0]) == "plain":
            return self._plain_hidden(segments)
        with self.runner.falling_back():
            rows = to_device(np.concatenate(wanted_rows(segments)), self.runner.device)
            return self._all_hidden(segments).index_select(0, rows)

    @torch.inference_mode()
    def _plain_hidden(self, segments: Sequence[Segment]) -> Tensor:
        """The plain layers, over views of the static cache."""
        self.runner.reserve([segment.cache for segment in segments if segment.cache is not None])
        over_views = [
            each if each.cache is None else replace(each, cache=self._cache.views(each.cache))
            for each in segments
        ]
        return self.plain.hidden(over_views)

    @torch.inference_mode()
    def _all_hidden(self, segments: Sequence[Segment]) -> Tensor:
        runner = self.runner
        with runner.clock.host_work():
            spans = [span_of(segment) for segment in segments]
            slots = [segment.cache for segment in segments if segment.cache is not None]
            plan = runner.plan("masked", [spans], slots)
            [layout] = plan.layouts
            shape = layout.shape
            indices = [
                padded([segment.tokens for segment in segments], shape.tokens),
                padded([segment.positions for segment in segments], shape.tokens),
                *layout.indices(self._cache.slot_length),
            ]
            inputs = [torch.from_numpy(np.concatenate(indices, axis=None))]
            if any(rectangle.has_matrix for rectangle in shape.rectangles):
                inputs.append(torch.from_numpy(layout.matrices()))
        size = (shape.tokens, self.plain.shape.width)
        dtype = self.token_embeddings().dtype
        like = torch.empty(size, dtype=dtype, device="meta")
        return runner.run(plan, partial(self._compute, shape), inputs, like)

    def _compute(self, shape: Shape, indices: Tensor, matrices: Tensor | None = None) -> Tensor:
        """Nothing here may depend on the values in a tensor: a graph replays it blindly."""
        tokens, positions, layout = indices.long().tensor_split([shape.tokens, 2 * shape.tokens])
        group = self.shape.heads // self.shape.kv_heads
        attention = Attention(shape, layout, matrices, group, self.token_embeddings().dtype)
        points = StaticPass(attention, self._cache if shape.is_cached else None, self.runner.fused)
        return self.plain.through_layers(tokens, positions, points)
