"""Runs fixed-shape passes, compiled and captured if that works, and falls back if it does not."""

import functools
import logging
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from importlib import import_module
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from dllm_bench.errors import first_line
from dllm_bench.models.devices.clock import PassClock
from dllm_bench.models.devices.hardware import is_out_of_memory
from dllm_bench.models.static import graphs
from dllm_bench.models.static.cache import Cache, Slot, Slots
from dllm_bench.models.static.layout import (
    Layout,
    Shape,
    Span,
    is_narrow,
    key_bucket,
    sequence_bucket,
    suits_a_graph,
)
from dllm_bench.models.static.rationing import CaptureRation

logger = logging.getLogger(__name__)
Function = TypeVar("Function", bound=Callable[..., Any])
STATIC = "static"
COMPILED = "compiled"
GRAPHS = "graphs"
MAX_GRAPHS = 256
MAX_COMPILATIONS = 64  # of one function; each model and precision in a process adds some
# On a GPU, only the memory-efficient kernel takes a mask; cuDNN's varies by card and release.
ATTENTION_KERNELS = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]


@functools.cache
def warn_once(text: str) -> None:
    logger.warning("%s", text)


@functools.cache
def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """One compilation serves every layer and every number of tokens."""
    return torch.compile(function, fullgraph=True, dynamic=True)


@contextmanager
def compiler_settings() -> Iterator[None]:
    shapes = import_module("torch.fx.experimental._config")  # a slow import
    # With duck shapes, a number of tokens that equals a width would be compiled as a constant.
    # A float such as a norm's epsilon is a constant, and would be compiled as an input.
    with (
        shapes.patch(use_duck_shape=False),
        torch._dynamo.config.patch(recompile_limit=MAX_COMPILATIONS, specialize_float=True),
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


@dataclass(frozen=True)
class Plan:
    """How one pass will run."""

    kind: str  # passes of one kind and shape launch the same kernels
    layouts: list[Layout]  # one for each cache
    has_bucket: bool  # if not, it runs once, with no graph

    @property
    def shapes(self) -> tuple[Shape, ...]:
        return tuple(layout.shape for layout in self.layouts)

    @property
    def key(self) -> Hashable:
        return self.kind, self.shapes


class Runner:
    """Owns all that a static pass keeps: its buffers, graphs and caches, and the path in use."""

    def __init__(self, device: torch.device, caches: Sequence[Cache], can_capture: bool) -> None:
        self.device = device
        self.clock = PassClock(device)
        self.slots = Slots()
        self.features = [each for each in features_for(device) if can_capture or each != GRAPHS]
        self.fallbacks: list[str] = []
        self.resets = 0  # when this changes, the items in flight must start again
        self._caches = caches
        self._is_batched = False
        self._ration = CaptureRation()
        self._warm_sizes: set[Hashable] = set()
        self._buckets: dict[Hashable, Bucket] = {}
        self._buffers: dict[Hashable, Tensor] = {}
        self._graphs: graphs.CudaGraphs | None = None

    @property
    def is_on(self) -> bool:
        return STATIC in self.features

    @property
    def path(self) -> str:
        return "+".join(self.features) or "plain"

    @property
    def path_without_graphs(self) -> str:
        """The path of a segment that runs Python code inside the layers."""
        return "plain"

    def fused(self, function: Function) -> Function:
        return compiled(function) if COMPILED in self.features else function  # type: ignore[return-value]

    def compiling(self) -> AbstractContextManager[None]:
        """The context for any call of a `fused` function that a graph does not replay."""
        return compiler_settings() if COMPILED in self.features else nullcontext()

    def start_pass(self, is_batched: bool) -> None:
        """The engine calls this before each of its passes."""
        self._is_batched = is_batched
        self._ration.count_pass()

    def plan(self, kind: str, spans: Sequence[Sequence[Span]], slots: Sequence[Slot]) -> Plan:
        """Lays a pass out, and makes room for its `slots`. `spans` has a list for each cache."""
        if suits_a_graph(spans[0]):
            is_rationed = self._is_batched and not is_narrow(spans[0])
            layouts = [Layout.bucketed(part, self._is_batched) for part in spans]
            plan = Plan(kind, layouts, has_bucket=True)
            self.reserve(slots, layouts)
            if not is_rationed or plan.key in self._buckets or self._ration.admits(plan.key):
                return plan
        layouts = [Layout.fitted(part) for part in spans]
        self.reserve(slots, layouts)
        return Plan(kind, layouts, has_bucket=False)

    def run(
        self, plan: Plan, compute: Callable[..., Tensor], inputs: Sequence[Tensor], like: Tensor
    ) -> Tensor:
        """`compute(*inputs)`, shaped as `like`. The next pass may overwrite it.

        In a bucket, the `compute` that came first is the one that runs. It may run twice.
        """
        if not plan.has_bucket:
            return self._run_once(plan, compute, inputs)
        key = plan.key
        if key not in self._buckets:
            with self.clock.set_up():
                if len(self._buckets) >= MAX_GRAPHS:
                    self._drop_graphs()  # one graph cannot go alone: see CudaGraphs
                self._buckets[key] = self._prepare(compute, inputs, like)
        bucket = self._buckets[key]
        for buffer, values in zip(bucket.inputs, inputs, strict=True):
            buffer.copy_(values, non_blocking=True)
        bucket.step()
        return bucket.output

    @contextmanager
    def falling_back(self) -> Iterator[None]:
        """An error in here costs the latest feature, and the engine then starts its items again."""
        try:
            yield
        except Exception as error:
            if self.is_on and not is_out_of_memory(error):
                reason = f"The path '{self.path}' failed ({first_line(error)})."
                self.give_up(self.features[-1], reason)
            raise

    def give_up(self, feature: str, reason: str) -> None:
        if feature == STATIC:
            self.features = []
        else:
            self.features = [each for each in self.features if each != feature]
        self.fallbacks.append(f"{reason} The model continues on the path '{self.path}'.")
        warn_once(self.fallbacks[-1])
        self.resets += 1
        self._drop_graphs()
        if not self.is_on:
            self.free()

    def free(self) -> None:
        self._drop_graphs()
        self._buffers.clear()
        for cache in self._caches:
            cache.free()
        self.slots = Slots()
        self.resets += 1
        torch.cuda.empty_cache()

    def relieve_memory(self, is_alone: bool) -> bool:
        """Call when memory has run out. Returns whether trying again could help."""
        if not self.is_on:
            return False
        if is_alone and all(cache.slots <= 1 for cache in self._caches):
            self.give_up(STATIC, "The static pass ran out of memory on a single item.")
        else:
            self.free()
        return True

    def reserve(self, slots: Sequence[Slot], layouts: Sequence[Layout] = ()) -> None:
        """Makes room for these slots, and for what a layout for each cache reads beyond them.

        A slot gets its whole length at once, so a growing answer never costs the graphs.
        """
        if not slots:
            return
        count = sequence_bucket(1 + max(slot.index for slot in slots))
        length = max(slot.length for slot in slots)
        for index, cache in enumerate(self._caches):
            keys = key_bucket(max(length, layouts[index].keys if layouts else 0))
            if not cache.holds(count, keys):
                with self.clock.set_up():
                    self._drop_graphs()  # they hold the cache's old addresses
                    cache.grow(count, keys)
        for slot in slots:
            if slot.is_new:
                slot.is_new = False
                for cache in self._caches:
                    cache.erase(slot)

    def _run_once(
        self, plan: Plan, compute: Callable[..., Tensor], inputs: Sequence[Tensor]
    ) -> Tensor:
        on_device = [values.to(self.device, non_blocking=True) for values in inputs]
        size = plan.kind, plan.shapes[0].tokens.bit_length()
        with self.compiling(), sdpa_kernel(ATTENTION_KERNELS):
            if self.device.type == "cuda" and size not in self._warm_sizes:
                with self.clock.set_up():
                    compute(*on_device)  # the libraries load other kernels for other sizes
                self._warm_sizes.add(size)
            return compute(*on_device)

    def _drop_graphs(self) -> None:
        self._buckets.clear()
        self._graphs = None

    def _buffer(self, role: Hashable, like: Tensor) -> Tensor:
        """All buckets share their buffers. Those captured before one grew keep the old one."""
        size = math.prod(like.shape)
        key = (role, like.dtype)
        if key not in self._buffers or len(self._buffers[key]) < size:
            room = 2 ** (size - 1).bit_length()
            self._buffers[key] = torch.empty(room, dtype=like.dtype, device=self.device)
        return self._buffers[key][:size].view(like.shape)

    def _prepare(
        self, compute: Callable[..., Tensor], inputs: Sequence[Tensor], like: Tensor
    ) -> Bucket:
        buffers = [self._buffer(index, values).copy_(values) for index, values in enumerate(inputs)]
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
        if self._graphs is None:
            self._graphs = graphs.CudaGraphs(self.device)
        return self._graphs.capture(step)

    def _attempt(self, feature: str, failure: str, work: Callable[[], Any]) -> Any:
        """Returns the work's result, or None after giving the feature up."""
        try:
            return work()
        except Exception as error:
            if is_out_of_memory(error):
                self._drop_graphs()  # a graph that failed takes the others' workspace with it
                raise  # the engine tries a smaller batch first
            self.give_up(feature, f"{failure} ({first_line(error)}).")
            return None
