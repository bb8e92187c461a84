"""What the simulated GPU is doing, and what it has counted."""

import warnings
from collections import Counter
from dataclasses import dataclass, field
from typing import Any


@dataclass
class State:
    capturing: Any = None  # the graph that is being captured
    stream: int = 0
    workspaces: dict = field(default_factory=dict)  # cuBLAS has one for each stream
    warns_of_waits: bool = False
    counts: Counter = field(default_factory=Counter)  # captures, replays, uploads and downloads
    waits: Counter = field(default_factory=Counter)  # by their cause
    operators: Counter = field(default_factory=Counter)  # by name, without those of replays
    attention_kernels: Counter = field(default_factory=Counter)  # those that CUDA would choose


gpu = State()


def wait(cause, is_explicit=False):
    """The host waits for the device. torch's debug mode warns only of the implicit waits."""
    if gpu.capturing:
        raise RuntimeError(
            f"CUDA error: operation not permitted when stream is capturing ({cause})"
        )
    gpu.waits[cause] += 1
    if gpu.warns_of_waits and not is_explicit:
        warnings.warn("called a synchronizing CUDA operation", stacklevel=2)
