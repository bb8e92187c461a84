"""Chooses and names the device and the precision."""

import os
import platform
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from dllm_bench.errors import ConfigError
from dllm_bench.models.devices.driver import check_gpus

WEIGHTS_SHARE = 0.8  # the weights may fill this much of a GPU's memory
# Only torch's own GPU allocator raises OutOfMemoryError. The others raise a RuntimeError.
OUT_OF_MEMORY = re.compile(
    r"out of memory"  # CUDA's runtime and driver, and Triton
    r"|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation"
    r"|_STATUS_\w*ALLOC(ATION)?_FAILED"  # cuBLAS, cuDNN and the like
    r"|can(no|')t allocate memory|std::bad_alloc",  # the host
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Placement:
    """The devices, precision and kernels that a model runs with, here or on a worker."""

    devices: tuple[torch.device, ...]
    dtype: torch.dtype
    kernels: str
    name: str


def choose_device(name: str) -> torch.device:
    if name == "auto" or name.startswith("cuda"):
        check_gpus()
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"cpu|cuda(:\d+)?", name):
        raise ConfigError(f"Bad value model.device={name!r}: use auto, cpu, cuda or cuda:N.")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ConfigError(
            f"model.device={name} does not exist: torch sees {torch.cuda.device_count()} GPUs."
        )
    return device


def choose_dtype(name: str, device: torch.device) -> torch.dtype:
    if name != "auto":
        return getattr(torch, name)
    if device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.bfloat16
    return torch.float32


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def device_name(device: torch.device) -> str:
    """Timings are compared only under equal names, so a CPU's name includes its thread count."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    processor = platform.processor() or platform.machine()
    with suppress(OSError):
        named = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
        if named:
            processor = named[1]
    return f"{processor}, {torch.get_num_threads()}-thread"


def total_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def enough_gpus(weight_bytes: int) -> tuple[torch.device, ...]:
    """The fewest GPUs that hold these weights with room to spare, or all if they never fit."""
    gpus = tuple(torch.device("cuda", index) for index in range(torch.cuda.device_count()))
    for count in range(1, len(gpus)):
        if weight_bytes <= WEIGHTS_SHARE * sum(map(total_memory, gpus[:count])):
            return gpus[:count]
    return gpus


def devices_name(devices: Sequence[torch.device]) -> str:
    return " | ".join(map(device_name, devices))


def to_device(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """Copies without waiting for the GPU. This is safe, since the driver stages the data first."""
    return torch.from_numpy(array).to(device, non_blocking=True)


def synchronise(devices: Sequence[torch.device]) -> None:
    for device in devices:
        if device.type == "cuda":
            torch.cuda.synchronize(device)


def is_out_of_memory(error: BaseException) -> bool:
    """The cause counts too, since the compiler and transformers wrap the errors that they meet."""
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    if isinstance(error, RuntimeError) and OUT_OF_MEMORY.search(str(error)):
        return True
    cause = error.__cause__ or getattr(error, "inner_exception", None)
    return cause is not None and is_out_of_memory(cause)
