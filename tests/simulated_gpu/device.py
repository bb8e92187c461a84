"""Makes torch, in this process, believe in the simulated GPU."""

import ctypes
import os
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from time import perf_counter
from types import SimpleNamespace

import torch
import torch._dynamo  # before the replacements, which it would refuse

from dllm_bench.models.devices import hardware
from dllm_bench.models.static import runner
from simulated_gpu import graphs
from simulated_gpu.state import gpu, wait
from simulated_gpu.tensors import CPU, GPU, GpuMode

CARD = SimpleNamespace(
    name="Simulated H100",
    major=9,
    minor=0,
    total_memory=80 * 10**9,
    multi_processor_count=132,
    memory_clock_rate=2_619_000,
    memory_bus_width=5120,
)


class Event:
    def __init__(self, **_):
        self._time = None

    def record(self, stream=None):
        self._time = perf_counter()

    def synchronize(self):
        wait("event", is_explicit=True)

    def elapsed_time(self, end):
        return 1000 * (end._time - self._time)


def returning(value):
    return lambda *_, **__: value


def set_sync_debug_mode(mode):
    gpu.warns_of_waits = mode == "warn"


TORCH_CUDA = {
    "CUDAGraph": graphs.Graph,
    "Event": Event,
    "Stream": graphs.Stream,
    "_lazy_init": returning(None),
    "reset_peak_memory_stats": returning(None),
    "current_device": returning(0),
    "current_stream": returning(None),
    "device": nullcontext,
    "device_count": returning(1),
    "empty_cache": returning(None),
    "get_device_capability": returning((CARD.major, CARD.minor)),
    "get_device_name": returning(CARD.name),
    "get_device_properties": returning(CARD),
    "graph": graphs.capture,
    "graph_pool_handle": returning(None),
    "is_available": returning(True),
    "is_bf16_supported": returning(True),
    "is_current_stream_capturing": lambda: gpu.capturing is not None,
    "manual_seed_all": returning(None),
    "max_memory_allocated": returning(0),
    "mem_get_info": returning((CARD.total_memory, CARD.total_memory)),
    "memory_allocated": returning(0),
    "memory_reserved": returning(0),
    "set_sync_debug_mode": set_sync_debug_mode,
    "stream": graphs.on_stream,
    "synchronize": lambda *_: wait("device", is_explicit=True),
}


def borrow_device_guard():
    """A CPU build has no device guard for CUDA, so it gets the CPU's, which does nothing."""
    c10 = ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / "libc10.so"))
    guards = (ctypes.c_void_p * 2).in_dll(c10, "_ZN3c104impl26device_guard_impl_registryE")
    guards[1] = guards[0]


def adapt_product():
    """There is no driver to ask, and no compiler for these tensors."""
    choose_device = hardware.choose_device
    hardware.check_gpus = returning(None)
    # The borrowed guard cannot fill in a missing index.
    hardware.choose_device = lambda name: GPU if choose_device(name).type == "cuda" else CPU
    runner.compiled = cache(lambda function: function)
    runner.compiler_settings = nullcontext


def install():
    os.environ["HF_DEACTIVATE_ASYNC_LOAD"] = "1"  # a dispatch mode belongs to one thread
    for name, replacement in TORCH_CUDA.items():
        setattr(torch.cuda, name, replacement)
    borrow_device_guard()
    adapt_product()
    torch._C._set_only_lift_cpu_tensors(True)  # so that torch.tensor(device=) becomes a copy
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    GpuMode().__enter__()
