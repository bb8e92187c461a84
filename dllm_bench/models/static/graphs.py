"""Records a function's kernels as a CUDA graph, which then replays them with a single launch."""

from collections.abc import Callable
from typing import Any, ClassVar
from weakref import WeakSet

import torch

Step = Callable[[], object]
STREAMS = 32  # torch hands out this many in turn


class CudaGraphs:
    """Its graphs share their working memory, so they must run one at a time.

    They must also be dropped together. Destroying a graph frees the cuBLAS workspace of the stream
    that it was captured on, which all graphs of that stream use (pytorch#193402).
    """

    _alive: ClassVar[WeakSet["CudaGraphs"]] = WeakSet()

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream: torch.cuda.Stream = self._unused_stream(device)
        self._alive.add(self)
        self._memory: Any = torch.cuda.graph_pool_handle()

    def capture(self, step: Step) -> Step:
        graph = torch.cuda.CUDAGraph()
        stream = self._stream
        stream.wait_stream(torch.cuda.current_stream(self._device))
        # The outer context restores the caller's stream, which a failed capture does not.
        with torch.cuda.device(self._device), torch.cuda.stream(stream):
            step()  # libraries set themselves up for each stream, which a capture forbids
            with torch.cuda.graph(graph, self._memory, stream, capture_error_mode="thread_local"):
                step()
        return graph.replay

    @classmethod
    def _unused_stream(cls, device: torch.device) -> torch.cuda.Stream:
        """Another model in this process may have graphs too."""
        taken = [other._stream for other in cls._alive]
        for _ in range(STREAMS):
            stream = torch.cuda.Stream(device)
            if stream not in taken:
                return stream
        raise RuntimeError("other models' graphs hold every stream")


def experts_can_be_captured(weights: torch.Tensor) -> bool:
    """Elsewhere, torch's grouped product reads the experts' loads on the host."""
    if not weights.is_cuda:
        return True
    major, _ = torch.cuda.get_device_capability(weights.device)
    return weights.dtype == torch.bfloat16 and major in (9, 10)
