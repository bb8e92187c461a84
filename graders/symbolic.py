"""Runs math-verify in a worker process, so that even `9^{9^{9}}` obeys a time limit."""

import atexit
import json
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from dllm_bench.errors import GradingError

CPU_SECONDS = 3.0
# Slurm signals every process of a job, and a machine that is short of memory kills one. Neither
# says anything about the answer.
KILLED = (-signal.SIGTERM, -signal.SIGKILL)


class Symbolic:
    def __init__(self) -> None:
        self._worker: subprocess.Popen[str] | None = None
        self._lock = threading.Lock()
        atexit.register(self._stop)

    def equal(self, gold: str, answer: str, whole_response: bool = False) -> bool:
        """Whether two LaTeX answers are equal. A comparison that times out counts as unequal.

        With `whole_response`, math-verify finds the answer in it by itself.
        """
        request = json.dumps([CPU_SECONDS, gold, answer, whole_response])
        with self._lock:
            reply, status = self._ask(request)
            if status in KILLED:
                reply, status = self._ask(request)
            if status in KILLED:
                raise GradingError("math-verify's process was killed twice. Is memory short?")
            return reply.strip() == "true"

    def _ask(self, request: str) -> tuple[str, int | None]:
        """The worker's reply, and its exit status if it gave none."""
        if self._worker is None or self._worker.poll() is not None:
            self._start()
        worker = self._worker
        reply = ""
        assert worker and worker.stdin and worker.stdout
        try:
            print(request, file=worker.stdin, flush=True)
            reply = worker.stdout.readline()
            if not reply:
                worker.wait()  # for its own status, before `_stop` kills it
        finally:
            if not reply:  # also on an interrupt: a late reply must not answer the next request
                self._stop()
        return reply, worker.returncode

    def _start(self) -> None:
        self._stop()
        self._worker = subprocess.Popen(
            [sys.executable, "-P", Path(__file__).with_name("symbolic_worker.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            start_new_session=True,  # Ctrl-C must not kill the worker, which would fail an answer
        )
        assert self._worker.stdout
        if self._worker.stdout.readline().strip() != "ready":
            raise GradingError("math-verify does not start; try `python -c 'import math_verify'`.")

    def _stop(self) -> None:
        worker = self._worker
        if worker:
            self._worker = None
            worker.kill()
            with suppress(OSError), worker:
                pass  # leaving the block closes its pipes and reaps it


SYMBOLIC = Symbolic()
