"""Attention weights for decoders, which reduce them where they are: on the device.

The model's own attention stays fused. A pass keeps the chosen layers' queries and keys, and a
layer's weights are computed from those when they are read, so only one matrix exists at a time.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dllm_bench.engine.arrays import Floats, Integers
from dllm_bench.engine.masked.device_rows import MAX_RESULTS_PER_ROW, VALUES_AT_ONCE, DeviceRows
from dllm_bench.errors import DecodeError
from dllm_bench.models.devices.hardware import to_device
from dllm_bench.models.model import MaskedModel
from dllm_bench.models.networks.attention import mask_of
from dllm_bench.models.segment import Segment


class AttentionWatch:
    """Keeps what one segment's weights need, from its pass until the next."""

    def __init__(
        self, model: MaskedModel, segment: Segment, layers: list[int], rows: Integers
    ) -> None:
        """`rows` are the indices of the queries among the segment's tokens."""
        self.model = model
        self.flops = 0  # of the weights that were computed
        self._segment: Segment | None = segment
        self._layers = layers
        self._rows = rows
        self._kept: dict[int, tuple[Tensor, Tensor, float]] = {}

    def __call__(self, layer: int, queries: Tensor, keys: Tensor, scale: float) -> None:
        assert self._segment
        if layer in self._layers:
            if self._segment.cache is None:
                keys = keys.clone()  # a view would keep all the batch's queries alive too
            self._kept[layer] = (queries.index_select(0, self._device_rows), keys, scale)

    def weights(self, layer: int, part: slice, per_head: bool) -> Tensor:
        """For a part of the rows: (queries, keys), or (queries, heads, keys)."""
        if self._segment is None:
            raise DecodeError("it read attention from a prediction after a later pass")
        queries, keys, scale = self._kept[layer]
        precision = torch.promote_types(keys.dtype, torch.float32)
        keys = keys.to(precision)
        heads = queries.shape[1]
        # Several query heads share each key head.
        grouped = queries[part].unflatten(1, (keys.shape[1], -1))
        step = max(1, VALUES_AT_ONCE // (heads * len(keys)))
        pieces = []
        for start in range(0, len(grouped), step):
            chunk = slice(start, start + step)
            scores = torch.einsum("qhgd,khd->qhgk", grouped[chunk].to(precision), keys)
            scores = scores.flatten(1, 2) * scale
            if self._mask is not None:
                scores.masked_fill_(~self._mask[part][chunk, None], -torch.inf)
            weights = scores.softmax(dim=2)
            pieces.append(weights if per_head else weights.mean(dim=1))
        counter: Any = self.model.flops
        self.flops += counter.attention_weights(len(grouped), len(keys))
        return torch.cat(pieces)

    def release(self) -> None:
        self._segment = None
        self._kept = {}

    @cached_property
    def _device_rows(self) -> Tensor:
        return to_device(self._rows, self.model.device)

    @cached_property
    def _mask(self) -> Tensor | None:
        assert self._segment
        return mask_of(self._segment, self._rows, self.model.device)


@dataclass(frozen=True)
class AttentionWeights:
    """How much each of `queries` attends to each of `keys`, in each of `layers`.

    The prompt's positions are negative. Read the weights before the next pass.
    """

    layers: list[int]
    queries: Integers
    keys: Integers
    _watch: AttentionWatch
    _part: slice  # of the watch's rows
    _columns: Integers  # of `keys`, among the segment's keys
    _per_head: bool

    def __getitem__(self, index: int) -> DeviceRows:
        """A row for each query, in the layer at this index of `layers`. It can be kept."""
        clock = self._watch.model.clock
        with clock.on_device():
            return DeviceRows(self.queries, self.matrix(index), False, clock)

    def reduce(self, function: "Callable[[Layers], Tensor]") -> Floats:
        """`function(layers)`, with a number for each query or key, or a few."""
        with self._watch.model.clock.on_device():
            result = function(Layers(self))
        if not torch.is_tensor(result):
            raise DecodeError("its reduction of attention must return a tensor")
        if result.numel() > MAX_RESULTS_PER_ROW * len(self.keys):
            raise DecodeError(
                f"its reduction of attention left {result.numel()} numbers, and at most "
                f"{MAX_RESULTS_PER_ROW} for each key may leave the device"
            )
        numbers = result.cpu().numpy()
        if np.isnan(numbers).any():
            raise DecodeError("its reduction of attention gave NaN")
        return numbers

    def matrix(self, index: int) -> Tensor:
        weights = self._watch.weights(self.layers[index], self._part, self._per_head)
        return weights.index_select(-1, self._device_columns)

    @cached_property
    def query_columns(self) -> Tensor:
        return to_device(self.keys.searchsorted(self.queries), self._watch.model.device)

    @cached_property
    def _device_columns(self) -> Tensor:
        return to_device(self._columns, self._watch.model.device)


class Layers(Sequence[Tensor]):
    """The chosen layers' weights, as float64 tensors. Each is computed whenever it is read."""

    def __init__(self, weights: AttentionWeights) -> None:
        self._weights = weights

    def __len__(self) -> int:
        return len(self._weights.layers)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            raise DecodeError("it sliced the layers; choose them with Attention(layers=...)")
        return self._weights.matrix(index).double()

    @property
    def query_columns(self) -> Tensor:
        """The index of each query's own position among the keys, on the device."""
        return self._weights.query_columns
