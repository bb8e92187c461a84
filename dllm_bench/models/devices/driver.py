"""Detects a GPU that torch cannot use, so that a run never falls back to the CPU in silence."""

import os
import re
import warnings

import torch

from dllm_bench.errors import BenchError
from dllm_bench.models.devices.torch_build import (
    OLDEST_DRIVER,
    Capability,
    NoBuildFits,
    driver_version,
    fitting_build,
    gpu_capabilities,
)

USE_THE_CPU = "To run on the CPU instead, set CUDA_VISIBLE_DEVICES to an empty string."


def check_gpus() -> None:
    """Raises an error that names the cure if a GPU is visible but unusable.

    It only reads the devices' properties, which creates no CUDA context.
    """
    first_visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()
    if not first_visible or first_visible.startswith("-"):
        return
    # torch reports why CUDA did not start as a warning, and only once.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        is_available = torch.cuda.is_available()
    if is_available:
        problem = _missing_kernels()
    else:
        problem = _why_unavailable([str(warning.message) for warning in caught])
    if problem:
        raise BenchError(f"{problem} {USE_THE_CPU}")


def _why_unavailable(torch_warnings: list[str]) -> str | None:
    driver = driver_version()
    # torch counts GPUs through NVML, which works with any driver. A CPU build counts none.
    if not torch.cuda.device_count() and (torch.version.cuda or driver is None):
        return None
    problem = f"This machine has an NVIDIA GPU, but torch {torch.__version__} cannot use it"
    if torch.version.cuda is None and driver is not None:
        return f"{problem}, because it was built without CUDA. {_cure(driver, gpu_capabilities())}"
    needed = OLDEST_DRIVER.get(int((torch.version.cuda or "0").split(".")[0]))
    if needed and driver and driver < needed:
        return (
            f"{problem}: its CUDA {torch.version.cuda} needs driver {needed} or later, and the "
            f"driver is {driver}. {_cure(driver, gpu_capabilities())}"
        )
    if torch_warnings:
        problem += f" ({' '.join(torch_warnings[0].split('(Triggered')[0].split())})"
    if driver is None:
        return f"{problem}. The usual cause is a driver that is too old. {_cure(None, [])}"
    return (
        f"{problem}, although driver {driver} is new enough. Check CUDA_VISIBLE_DEVICES, restart "
        "the machine if its driver was just updated, and give a container its GPUs with --gpus all."
    )


def _missing_kernels() -> str | None:
    builds = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    if not builds:  # as on ROCm, which names its architectures differently
        return None
    visible = list(map(torch.cuda.get_device_capability, range(torch.cuda.device_count())))
    for index, capability in enumerate(visible):
        # Machine code (sm) runs within its major version. PTX (compute) runs on any later GPU.
        if not any(
            (int(major), int(minor)) <= capability
            and (kind == "compute" or int(major) == capability[0])
            for kind, major, minor in builds
        ):
            # For all of the machine's GPUs, as `make setup` chooses.
            cure = _cure(driver_version(), gpu_capabilities() or visible)
            return (
                f"torch {torch.__version__} has no kernels for GPU {index}, "
                f"{torch.cuda.get_device_name(index)} (compute capability {capability[0]}."
                f"{capability[1]}). {cure}"
            )
    return None


def _cure(driver: int | None, capabilities: list[Capability]) -> str:
    try:
        build = fitting_build(driver, capabilities)
    except NoBuildFits as error:
        return str(error)
    release = torch.__version__.split("+")[0]
    return (
        f"Delete .venv and run `make setup TORCH_BUILD={build}`. In an environment of "
        f"your own, run `pip install torch=={release}+{build} "
        f"--index-url https://download.pytorch.org/whl/{build}`."
    )
