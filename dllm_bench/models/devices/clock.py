"""The two clocks of a pass: wall time, and on a GPU the time between CUDA events."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any

import torch

from dllm_bench.models.devices.hardware import synchronise


def recorded_event(device: torch.device) -> Any:
    """A time stamp that the device takes when it reaches this point. None on a CPU."""
    if device.type != "cuda":
        return None
    event = torch.cuda.Event(enable_timing=True)
    event.record(torch.cuda.current_stream(device))
    return event


class PassClock:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._excluded = 0.0
        self._events: list[Any] = []  # starts and ends, alternately

    @property
    def _is_running(self) -> bool:
        return len(self._events) % 2 == 1

    def now(self) -> float:
        """Wall time, without what was spent on set-up."""
        return perf_counter() - self._excluded

    def start_device(self) -> None:
        self._events = [recorded_event(self._device)]

    def stop_device(self) -> None:
        self._events.append(recorded_event(self._device))

    def device_seconds(self) -> float | None:
        """From `start_device` to `stop_device`. None on a CPU."""
        events = self._events
        self._events = []
        if events[-1] is None:
            return None
        events[-1].synchronize()
        pairs = zip(events[::2], events[1::2], strict=True)
        return sum(start.elapsed_time(end) for start, end in pairs) / 1000

    @contextmanager
    def on_device(self) -> Iterator[None]:
        """Work that counts with the latest pass. Afterwards the device's clock is stopped."""
        if not self._is_running:
            self._events.append(recorded_event(self._device))
        try:
            yield
        finally:
            self.stop_device()

    @contextmanager
    def host_work(self) -> Iterator[None]:
        """This counts as wall time, but the device only waits for it."""
        was_running = self._is_running
        if was_running:
            self.stop_device()
        try:
            yield
        finally:
            if was_running:
                self._events.append(recorded_event(self._device))

    @contextmanager
    def set_up(self) -> Iterator[None]:
        """Compiling, capturing and allocating count on neither clock."""
        with self.host_work():
            synchronise([self._device])
            started = perf_counter()
            yield
            synchronise([self._device])
            self._excluded += perf_counter() - started
