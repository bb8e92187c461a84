"""Runs a model's program in its own process and folder, under bubblewrap or else Landlock."""

import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO

from dllm_bench.errors import GradingError
from dllm_bench.graders.assertions import RECORDER, instrumented, names_set_by
from dllm_bench.graders.sandbox_view import FOLDER_BYTES, bubblewrap, environment, readable_paths
from dllm_bench.graders.sleep_clock import SleepClock

HARNESS = Path(__file__).with_name("program_harness.py")
CONFINEMENT = Path(__file__).with_name("confinement.py")
OUTPUT_BYTES = 1 << 20
BLOCK_BYTES = 4096
MAX_FOLDER_DEPTH = 100
# As multiples of the CPU time. A program that sleeps too long fails. One that the wall clock stops
# was kept waiting by the machine, which is an error and no verdict.
SLEEP_FACTOR = 2
WALL_FACTOR = 100
TIME_LIMIT = "time limit"
DISK_LIMIT = "disk limit"
KILLED = "killed by a signal"
START_SECONDS = 10
WATCH_SECONDS = 0.05
CONTAINER_MARKERS = (Path("/.dockerenv"), Path("/run/.containerenv"))
USER_NAMESPACE_RESTRICTION = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")


def start_fault(backend: str) -> str | None:
    """Why an empty program does not run under `backend`; None if it does."""
    try:
        return Sandbox(START_SECONDS, 2048, False).run_under(backend, [])
    except GradingError as error:
        return str(error).partition(": ")[2]


@cache
def bubblewrap_fault() -> str | None:
    if not shutil.which("bwrap"):
        return "bubblewrap is not installed"
    fault = start_fault("bubblewrap")
    return f"bubblewrap fails here ({fault})" if fault else None


@cache
def landlock_fault() -> str | None:
    fault = start_fault("landlock")
    return f"Landlock is not available ({fault})" if fault else None


def isolation_fault() -> str | None:
    """Why no sandbox can isolate a program here; None if one can."""
    if bubblewrap_fault() and landlock_fault():
        return f"{bubblewrap_fault()}, and {landlock_fault()}"
    return None


def sandbox_name() -> str | None:
    """The sandbox that programs run under: "bubblewrap", "landlock", or None if neither works."""
    if isolation_fault():
        return None
    return "landlock" if bubblewrap_fault() else "bubblewrap"


def cure_for(fault: str) -> str:
    if sys.platform != "linux":
        return "Both sandboxes need Linux, so grade code there, or in a Linux container."
    cures = []
    if "not installed" in fault:
        cures.append("Install bubblewrap with `apt-get install bubblewrap`.")
    if any(marker.exists() for marker in CONTAINER_MARKERS):
        cures.append(
            "Docker blocks bubblewrap by default. Use a current Docker on a host with Landlock "
            "(Linux 5.13 or later), or start the container with `--security-opt "
            "seccomp=unconfined --security-opt apparmor=unconfined`."
        )
    with suppress(OSError):
        if USER_NAMESPACE_RESTRICTION.read_text().strip() == "1":
            cures.append(
                "AppArmor restricts user namespaces here, as on Ubuntu 24.04. Give bwrap an "
                "AppArmor profile that allows `userns`, or lift the restriction with "
                "`sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`."
            )
    return " ".join(cures) or "Enable user namespaces, or Landlock (Linux 5.13 or later)."


@dataclass(frozen=True)
class Sandbox:
    cpu_seconds: int
    memory_mb: int
    allow_unsandboxed: bool

    def check(self) -> None:
        fault = isolation_fault()
        if fault and not self.allow_unsandboxed:
            raise GradingError(
                f"Model-written code cannot be isolated: {fault}. {cure_for(fault)} Or pass "
                "task.allow_unsandboxed=true to let that code reach the network and your files."
            )

    def run(self, sources: list[str], tests: list[str] | None = None) -> str | None:
        """Execute `sources`, then `tests`. Returns why that failed; None if it reached the end.

        Given `tests`, it also fails unless one of their assertions ran.
        """
        self.check()
        fault = self.run_under(sandbox_name(), sources, tests)
        # Slurm signals every process of a job, and a machine that is short of memory kills one.
        if fault == KILLED:
            fault = self.run_under(sandbox_name(), sources, tests)
        return fault

    def run_under(
        self, backend: str | None, sources: list[str], tests: list[str] | None = None
    ) -> str | None:
        secret = secrets.token_hex(16)
        job = {
            "sources": sources,
            "tests": [] if tests is None else instrumented(tests),
            "test_names": sorted(names_set_by(tests or [])),
            "recorder": RECORDER,
            "secret": secret,
            "confinement": CONFINEMENT.read_text(),
            "sandbox": backend,
            "readable": readable_paths(),
            "cpu_seconds": self.cpu_seconds,
            "wall_seconds": WALL_FACTOR * self.cpu_seconds + START_SECONDS,
            "memory_bytes": self.memory_mb << 20,
            "output_bytes": OUTPUT_BYTES,
        }
        with TemporaryFile() as request, TemporaryFile() as report, TemporaryFile() as output:
            request.write(json.dumps(job).encode())
            request.seek(0)
            deadline = time.monotonic() + WALL_FACTOR * self.cpu_seconds
            status, limit = self._execute(backend, request, report, output, deadline)
            started, _, outcome = os.pread(report.fileno(), 1000, 0).partition(b"\n")
            if limit == DISK_LIMIT:
                return limit
            if not outcome and time.monotonic() >= deadline:
                raise GradingError(
                    "The machine was too busy to give a program its CPU time. The same command, "
                    "or `dllm-bench regrade`, tries it again."
                )
            if started != b"started":
                cause = os.pread(output.fileno(), 300, 0).decode(errors="replace").strip()
                raise GradingError(f"The sandbox did not start: {cause or f'status {status}'}")
        if outcome == secret.encode():
            return None
        if outcome:
            return outcome.decode(errors="replace")
        return limit or describe_exit(status)

    def _execute(
        self,
        backend: str | None,
        request: IO[bytes],
        report: IO[bytes],
        output: IO[bytes],
        deadline: float,
    ) -> tuple[int, str | None]:
        """Returns the exit status, and the limit for which the program was stopped, if any."""
        with TemporaryDirectory(prefix="dllm-bench-", ignore_cleanup_errors=True) as folder:
            command = bubblewrap(folder) if backend == "bubblewrap" else []
            command += [sys.executable, "-s", "-B", "-c", HARNESS.read_text()]
            process = subprocess.Popen(
                command,
                stdin=request,
                stdout=report,
                stderr=output,
                cwd=folder,
                env=environment(folder),
                start_new_session=True,
            )
            try:
                limit = self._watch(process, folder, deadline)
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait()
            if limit == DISK_LIMIT:  # Python's own clean-up fails on a very deep tree
                subprocess.run(["rm", "-rf", folder], capture_output=True)
            return process.returncode, limit

    def _watch(self, process: subprocess.Popen[bytes], folder: str, deadline: float) -> str | None:
        """Waits for the program's end or the deadline. Returns a limit that it has passed."""
        sleep = SleepClock(process.pid)
        while process.returncode is None and time.monotonic() < deadline:
            with suppress(subprocess.TimeoutExpired):
                process.wait(WATCH_SECONDS)
            # Only bubblewrap can mount a folder of limited size.
            if exceeds_disk_limit(folder):
                return DISK_LIMIT
            if process.returncode is None and sleep.seconds() >= SLEEP_FACTOR * self.cpu_seconds:
                return TIME_LIMIT
        return None


def exceeds_disk_limit(folder: str) -> bool:
    """An empty file counts as one block, and a folder that cannot be measured as too large."""
    used = 0
    pending = [(folder, 0)]
    while pending:
        path, depth = pending.pop()
        try:
            with suppress(FileNotFoundError, NotADirectoryError), os.scandir(path) as entries:
                for entry in entries:
                    used += max(BLOCK_BYTES, entry.stat(follow_symlinks=False).st_size)
                    if used > FOLDER_BYTES or depth > MAX_FOLDER_DEPTH:
                        return True
                    if entry.is_dir(follow_symlinks=False):
                        pending.append((entry.path, depth + 1))
        except OSError:
            return True
    return False


def describe_exit(status: int) -> str:
    killed_by = -status if status < 0 else status - 128  # bubblewrap adds 128
    if killed_by == signal.SIGXFSZ:
        return "output limit"
    if killed_by in (signal.SIGXCPU, signal.SIGALRM):
        return TIME_LIMIT
    if killed_by in (signal.SIGKILL, signal.SIGTERM):
        return KILLED
    return f"exited with status {status} before the tests ended"
