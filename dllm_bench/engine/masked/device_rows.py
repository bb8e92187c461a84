"""Whole distributions or hidden states, which a decoder reduces where they are: on the device."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from dllm_bench.engine.arrays import Floats, Integers
from dllm_bench.engine.batched import Batched
from dllm_bench.errors import DecodeError

if TYPE_CHECKING:
    from torch import Tensor

    from dllm_bench.models.devices.clock import PassClock

VALUES_AT_ONCE = 1 << 24
MAX_RESULTS_PER_ROW = 64


@Batched
def to_host(results: "list[tuple[Tensor]]") -> list[Floats]:
    """One transfer for all items. Their results may differ in shape and type."""
    import torch

    tensors = [tensor for (tensor,) in results]
    joined = torch.cat([tensor.flatten().double() for tensor in tensors]).cpu()
    pieces = joined.split([tensor.numel() for tensor in tensors])
    return [
        piece.view(tensor.shape).to(tensor.dtype).numpy()
        for piece, tensor in zip(pieces, tensors, strict=True)
    ]


@dataclass(frozen=True)
class DeviceRows:
    """A row for each of `positions`. It is a copy, so it can be kept for later passes."""

    positions: Integers
    _values: "Tensor"
    _is_softmax: bool  # logits take a quarter of the room, so the softmax waits for `reduce`
    _clock: "PassClock"

    def reduce(self, function: "Callable[..., Tensor]", *others: "DeviceRows") -> Floats:
        """`function(rows, *other rows)`, with a number for each position, or a few.

        It gets float64 torch tensors of some rows at a time, with `others` matched by position.
        """
        if not len(self.positions):
            return np.zeros(0)
        return self._without_nan(self._reduced(function, others).cpu().numpy())

    def batched_reduce(
        self, function: "Callable[..., Tensor]", *others: "DeviceRows"
    ) -> Generator[Any, Any, Floats]:
        """`reduce`, with one wait for all items of the pass. Use it with `yield from`."""
        if not len(self.positions):
            return np.zeros(0)
        results = yield from to_host.in_batch(self._reduced(function, others))
        return self._without_nan(results)

    def _reduced(
        self, function: "Callable[..., Tensor]", others: "tuple[DeviceRows, ...]"
    ) -> "Tensor":
        import torch

        parts = []
        step = max(1, VALUES_AT_ONCE // self._values.shape[1])
        with self._clock.on_device():
            for start in range(0, len(self.positions), step):
                positions = self.positions[start : start + step]
                rows = self._widened(self._values[start : start + step])
                result = function(rows, *(other._rows_at(positions) for other in others))
                if not torch.is_tensor(result) or result.shape[:1] != positions.shape:
                    raise DecodeError("its reduction must return a tensor with a result a row")
                if result.numel() > MAX_RESULTS_PER_ROW * len(positions):
                    raise DecodeError(
                        f"its reduction left {result[0].numel()} numbers for each position, and "
                        f"at most {MAX_RESULTS_PER_ROW} may leave the device"
                    )
                parts.append(result)
            return torch.cat(parts)

    def _without_nan(self, results: Floats) -> Floats:
        """Every comparison with NaN is false, so a decoder's rule would silently never fire."""
        is_nan = np.isnan(results).reshape(len(results), -1).any(axis=1)
        if is_nan.any():
            raise DecodeError(
                f"its reduction gave NaN at position {self.positions[is_nan][0]}. The usual cause "
                "is 0 times infinity: the mask and other banned tokens have a logit of -inf and a "
                "probability of 0. Use torch.special.entr, torch.xlogy or nansum"
            )
        return results

    def _widened(self, values: "Tensor") -> "Tensor":
        wide = values.double()
        return wide.softmax(dim=1) if self._is_softmax else wide.clone()

    def _rows_at(self, positions: Integers) -> "Tensor":
        from dllm_bench.models.devices.hardware import to_device

        is_same = positions[:, None] == self.positions
        is_found = is_same.any(axis=1)
        if not is_found.all():
            missing = positions[~is_found][0]
            raise DecodeError(f"it compared with rows that do not hold position {missing}")
        # Indexing with numbers from the host would wait for the device.
        rows = to_device(is_same.argmax(axis=1), self._values.device)
        return self._widened(self._values.index_select(0, rows))
