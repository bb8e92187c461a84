"""Measures how long a program sleeps. Unlike the wall clock, a busy machine does not add to it."""

import time

import psutil

SAMPLE_SECONDS = 0.25


class SleepClock:
    """Samples a process and its children. Waiting for a core or for the disk is no sleep."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._sampled_at = time.monotonic()
        self._cpu_seconds = 0.0
        self._sleeping_samples = 0

    def seconds(self) -> float:
        """The sleep so far. It must be called often, since only samples that were taken count."""
        if time.monotonic() - self._sampled_at >= SAMPLE_SECONDS:
            self._sampled_at = time.monotonic()
            self._sleeping_samples += self._has_slept()
        return self._sleeping_samples * SAMPLE_SECONDS

    def _has_slept(self) -> bool:
        try:
            root = psutil.Process(self._pid)
            processes = [root, *root.children(recursive=True)]
            states = {process.status() for process in processes}
            cpu_seconds = sum(sum(process.cpu_times()[:2]) for process in processes)
        except psutil.NoSuchProcess:
            return False
        # The state is that of the main thread, which may wait while another one works.
        has_worked = cpu_seconds != self._cpu_seconds
        self._cpu_seconds = cpu_seconds
        return not has_worked and states <= {psutil.STATUS_SLEEPING, psutil.STATUS_STOPPED}
