"""Runs fixed-shape passes, compiled and captured if that works, and falls back if it does not."""

import logging
import math
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from dllm_bench.errors import first_line
from dllm_bench.models.clock import PassClock
from dllm_bench.models.hardware import is_out_of_memory
from dllm_bench.models.static import graphs
from dllm_bench.models.static.attention import Shape
from dllm_bench.models.static.cache import Cache, Slot, Slots

logger = logging.getLogger(__name__)
Function = TypeVar("Function", bound=Callable[..., Any])
STATIC, COMPILED, GRAPHS = "static", "compiled", "graphs"
MOST_GRAPHS = 256
MOST_COMPILATIONS = 64  # of one function; each model and precision in a process adds some
# On a GPU, only the memory-efficient kernel takes a mask; cuDNN's varies by card and release.
ATTENTION_KERNELS = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]


@cache
def warn_once(text: str) -> None:
    logger.warning("%s", text)


@cache
def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """One compilation serves every layer and every number of tokens."""
    return torch.compile(function, fullgraph=True, dynamic=True)


@contextmanager
def compiler_settings() -> Iterator[None]:
    shapes = import_module("torch.fx.experimental._config")  # a slow import
    # With duck shapes, a number of tokens that equals a width would be compiled as a constant.
    with (
        shapes.patch(use_duck_shape=False),
        torch._dynamo.config.patch(recompile_limit=MOST_COMPILATIONS),
    ):
        yield


def features_for(device: torch.device) -> list[str]:
    """On a CPU, compiling takes longer than it saves, and there are no graphs."""
    return [STATIC, GRAPHS, COMPILED] if device.type == "cuda" else [STATIC]


@dataclass(frozen=True)
class Bucket:
    inputs: list[Tensor]
    output: Tensor
    step: graphs.Step


class Runner:
    """Owns all that a static pass keeps: its buffers, graphs and caches, and the path in use."""

    def __init__(self, device: torch.device, caches: Sequence[Cache], can_capture: bool) -> None:
        self.device, self.clock, self.slots = device, PassClock(device), Slots()
        self.features = [f for f in features_for(device) if can_capture or f != GRAPHS]
        self.fallbacks: list[str] = []
        self.resets = 0  # when this changes, the items in flight must start again
        self.is_batched = False  # the engine says whether its run takes several items at once
        self._caches = caches
        self._buckets: OrderedDict[Hashable, Bucket] = OrderedDict()
        self._buffers: dict[Hashable, Tensor] = {}
        self._graphs: graphs.CudaGraphs | None = None

    @property
    def is_on(self) -> bool:
        return STATIC in self.features

    @property
    def path(self) -> str:
        return "+".join(self.features) or "plain"

    def fused(self, function: Function) -> Function:
        return compiled(function) if COMPILED in self.features else function  # type: ignore[return-value]

    def make_room(self, shapes: Sequence[Shape], slots: Sequence[Slot]) -> None:
        """`shapes` has one for each cache."""
        for own, shape in zip(self._caches, shapes, strict=True):
            if not own.holds(shape):
                with self.clock.set_up():
                    self._drop_graphs()  # they hold the cache's old addresses
                    own.grow(shape)
        for slot in (slot for slot in slots if slot.is_new):
            slot.is_new = False
            for own in self._caches:
                own.erase(slot)

    def run(
        self, key: Hashable, compute: Callable[..., Tensor], inputs: Sequence[Tensor], like: Tensor
    ) -> Tensor:
        """`compute(*inputs)`, in a buffer shaped as `like` that the next pass overwrites.

        The `compute` that first came with `key` is the one that runs, and it may run twice.
        """
        if key not in self._buckets:
            with self.clock.set_up():
                self._buckets[key] = self._prepare(compute, inputs, like)
                if len(self._buckets) > MOST_GRAPHS:
                    self._buckets.popitem(last=False)
        self._buckets.move_to_end(key)
        bucket = self._buckets[key]
        for buffer, values in zip(bucket.inputs, inputs, strict=True):
            buffer.copy_(values, non_blocking=True)
        bucket.step()
        return bucket.output

    def give_up(self, feature: str, reason: str) -> None:
        self.features = [f for f in self.features if STATIC != feature != f]
        self.fallbacks.append(f"{reason} The model continues on the path '{self.path}'.")
        warn_once(self.fallbacks[-1])
        self.resets += 1
        self._drop_graphs()
        if not self.is_on:
            self.free()

    def free(self) -> None:
        self._drop_graphs()
        self._buffers.clear()
        for own in self._caches:
            own.free()
        self.slots = Slots()
        self.resets += 1
        torch.cuda.empty_cache()

    def relieve_memory(self, is_alone: bool) -> bool:
        """Call when memory has run out. Returns whether trying again could help."""
        if not self.is_on:
            return False
        if is_alone and all(own.slots <= 1 for own in self._caches):
            self.give_up(STATIC, "The static pass ran out of memory on a single item.")
        else:
            self.free()
        return True

    def _drop_graphs(self) -> None:
        self._buckets.clear()
        self._graphs = None

    def _buffer(self, role: Hashable, like: Tensor) -> Tensor:
        """All buckets share their buffers. Those captured before one grew keep the old one."""
        size, key = math.prod(like.shape), (role, like.dtype)
        if key not in self._buffers or len(self._buffers[key]) < size:
            room = 2 ** (size - 1).bit_length()
            self._buffers[key] = torch.empty(room, dtype=like.dtype, device=self.device)
        return self._buffers[key][:size].view(like.shape)

    def _prepare(
        self, compute: Callable[..., Tensor], inputs: Sequence[Tensor], like: Tensor
    ) -> Bucket:
        buffers = [self._buffer(at, values).copy_(values) for at, values in enumerate(inputs)]
        output = self._buffer("output", like)

        def step() -> None:
            with sdpa_kernel(ATTENTION_KERNELS):
                output.copy_(compute(*buffers))

        if COMPILED in self.features:
            with compiler_settings():
                self._attempt(COMPILED, "Compiling the static pass failed", step)
        if GRAPHS in self.features:
            replay = self._attempt(
                GRAPHS, "Capturing a CUDA graph failed", lambda: self._capture(step)
            )
            if replay:
                return Bucket(buffers, output, replay)
        if self.device.type == "cuda":
            step()  # each new shape makes the libraries choose their kernels
        return Bucket(buffers, output, step)

    def _capture(self, step: graphs.Step) -> graphs.Step:
        self._graphs = self._graphs or graphs.CudaGraphs(self.device)
        return self._graphs.capture(step)

    def _attempt(self, feature: str, failure: str, work: Callable[[], Any]) -> Any:
        try:
            return work()
        except Exception as error:
            if is_out_of_memory(error):
                raise  # the engine tries a smaller batch first
            self.give_up(feature, f"{failure} ({first_line(error)}).")
            return None
