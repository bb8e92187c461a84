"""Measures how far a worker's memory rises above what it held when a run's turn began."""

import ctypes
from pathlib import Path

import torch

from dllm_bench.models.model import Model

STATUS = Path("/proc/self/status")
CLEAR_REFS = Path("/proc/self/clear_refs")
RESET_PEAK = "5"  # see proc_pid_clear_refs(5)


def resident_bytes(field: str) -> int:
    """VmRSS or VmHWM, without mapped files: those are the libraries' code, and the weights."""
    lines = dict(line.split(":", 1) for line in STATUS.read_text().splitlines())
    kilobytes = int(lines[field].split()[0]) - int(lines.get("RssFile", "0").split()[0])
    return 1024 * kilobytes


class MemoryMeter:
    """On a GPU it reads torch's allocator, and on a CPU the process's resident memory."""

    def __init__(self, model: Model, starts_afresh: bool) -> None:
        """A fresh start frees the caches and graphs that the run would inherit without a count."""
        self._gpus = [device for device in model.devices if device.type == "cuda"]
        self._before: int | None = None
        if starts_afresh and model.runner:
            model.runner.free()
        if self._gpus:
            for gpu in self._gpus:
                torch.cuda.reset_peak_memory_stats(gpu)
            self._before = sum(map(torch.cuda.memory_allocated, self._gpus))
        else:
            self._start_on_a_cpu(starts_afresh)

    def leave_out_warm_up(self) -> None:
        """On a CPU the libraries set themselves up in it, and only the first run would pay."""
        if not self._gpus:
            self._start_on_a_cpu(starts_afresh=True)

    def _start_on_a_cpu(self, starts_afresh: bool) -> None:
        try:
            if starts_afresh:
                ctypes.CDLL(None).malloc_trim(0)  # or the run would reuse what others have freed
            CLEAR_REFS.write_text(RESET_PEAK)
        except (OSError, AttributeError):  # not Linux, or a sandbox that hides the file
            return
        self._before = resident_bytes("VmRSS")

    def rise(self) -> int | None:
        """The bytes by which the peak so far exceeds the start. None if the system cannot tell."""
        if self._before is None:
            return None
        if self._gpus:
            peak = sum(map(torch.cuda.max_memory_allocated, self._gpus))
        else:
            peak = resident_bytes("VmHWM")
        return max(0, peak - self._before)
