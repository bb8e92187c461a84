"""The rules that choose the build of torch for a machine's NVIDIA driver and GPUs.

`make setup` runs this file before anything is installed, so it imports only the standard library.
"""

import re
import subprocess
import sys

Capability = tuple[int, int]
# A build for CUDA N.x runs on every driver from this one (NVIDIA's minor version compatibility).
OLDEST_DRIVER = {12: 525, 13: 580}
# CUDA 13 has no kernels before Turing, and 12.6 has none from Blackwell on.
TURING = (7, 5)
BLACKWELL = (10, 0)
PYPI_BUILD = "cu130"
QUERY_SECONDS = 20


class NoBuildFits(Exception):
    """Its message names the cure."""


def fitting_build(driver: int | None, capabilities: list[Capability]) -> str:
    """The build that serves every GPU. A driver that is not known is taken to be an older one."""
    if driver is not None and driver < OLDEST_DRIVER[12]:
        raise NoBuildFits(
            f"NVIDIA driver {driver} is too old for every build of torch. Update the NVIDIA "
            f"driver to {OLDEST_DRIVER[13]} or later, and run `make setup`."
        )
    has_old_gpu = any(capability < TURING for capability in capabilities)
    has_new_gpu = any(capability >= BLACKWELL for capability in capabilities)
    if has_old_gpu and has_new_gpu:
        raise NoBuildFits(
            "No build of torch serves both the oldest and the newest GPU here. Run `make setup "
            f"TORCH_BUILD={fitting_build(driver, [BLACKWELL])}` for the newest, or `make setup "
            "TORCH_BUILD=cu126` for the oldest, and hide the others with CUDA_VISIBLE_DEVICES."
        )
    if has_old_gpu:
        return "cu126"
    if driver is not None and driver >= OLDEST_DRIVER[13]:
        return "cu130"
    return "cu129" if has_new_gpu else "cu126"


def driver_version() -> int | None:
    found = re.search(r"^(\d+)\.\d", query("driver_version"), re.MULTILINE)
    return int(found[1]) if found else None


def gpu_capabilities() -> list[Capability]:
    found = re.findall(r"^(\d+)\.(\d)$", query("compute_cap"), re.MULTILINE)
    return [(int(major), int(minor)) for major, minor in found]


def query(field: str) -> str:
    """One line for each GPU. It is empty if nvidia-smi is missing, fails or finds no GPU."""
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
    try:
        return subprocess.run(
            command, capture_output=True, text=True, check=True, timeout=QUERY_SECONDS
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return ""


def main() -> None:
    """Prints this machine's build: `pypi` if PyPI's fits, and nothing if there is no GPU."""
    driver = driver_version()
    if driver is None:
        return
    try:
        build = fitting_build(driver, gpu_capabilities())
    except NoBuildFits as error:
        sys.exit(f"error: {error} To work on the CPU instead, run `make setup TORCH_BUILD=cpu`.")
    print("pypi" if build == PYPI_BUILD else build)


if __name__ == "__main__":
    main()
