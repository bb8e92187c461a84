"""The static pass of a masked or block-causal model."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from dllm_bench.models.devices.hardware import to_device
from dllm_bench.models.networks.transformer import Transformer
from dllm_bench.models.segment import Segment, wanted_rows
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
    stored = segment.positions[: tokens - segment.extra]
    columns = np.concatenate([stored, np.arange(slot.length, keys)])
    return Span(tokens, stop, slot=slot.index, columns=columns, **limits)


class StaticTransformer:
    """Runs the weights of `plain`. Once its runner has given up, `plain` runs the passes too."""

    def __init__(self, plain: Transformer) -> None:
        self.plain = plain
        self.flops = plain.flops
        shape = plain.shape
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
            with self.runner.falling_back():
                return self._static_hidden(segments)
        except Exception:
            # A cache belongs to its path, so only the engine can start a cached item again.
            is_cached = any(segment.cache is not None for segment in segments)
            if is_cached or self.runner.resets == resets:
                raise
        return self.hidden(segments)

    def _static_hidden(self, segments: Sequence[Segment]) -> Tensor:
        if len({segment.cache is None for segment in segments}) == 1:
            return self._hidden(segments)
        # Cached and uncached sequences cannot share an attention call.
        parts: dict[int, Tensor] = {}
        for is_cached in (False, True):
            alike = {
                index: segment
                for index, segment in enumerate(segments)
                if (segment.cache is not None) == is_cached
            }
            hidden = self._hidden(list(alike.values()))
            row_counts = [len(segment.rows) for segment in alike.values()]
            parts.update(zip(alike, hidden.split(row_counts), strict=True))
        return torch.cat([parts[index] for index in sorted(parts)])

    def head(self, hidden: Tensor) -> Tensor:
        return self.plain.head(hidden)

    def new_cache(self, length: int) -> Any:
        return self.runner.slots.take(length) if self.runner.is_on else self.plain.new_cache(length)

    def token_embeddings(self) -> Tensor:
        return self.plain.token_embeddings()

    def _hidden(self, segments: Sequence[Segment]) -> Tensor:
        """The choice of rows and the output layer stay outside the graph, as their sizes vary."""
        rows = to_device(np.concatenate(wanted_rows(segments)), self.runner.device)
        return self._all_hidden(segments).index_select(0, rows)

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
        plain = self.plain
        fused = self.runner.fused
        tokens, positions, layout = indices.long().tensor_split([shape.tokens, 2 * shape.tokens])
        hidden = plain.embedding(tokens)
        rotary = plain.rotary(positions)
        group = plain.shape.heads // plain.shape.kv_heads
        attend = Attention(shape, layout, matrices, group, hidden.dtype)
        for layer, cache in zip(plain.layers, self._cache.layers, strict=True):
            queries, keys, values = fused(type(layer).project)(layer, hidden, rotary)
            mixed = attend(queries, keys, values, cache if shape.is_cached else None)
            hidden = layer.fused_feed_forward(fused, hidden, mixed)
        return plain.norm(hidden)
