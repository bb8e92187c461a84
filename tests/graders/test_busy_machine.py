"""A verdict does not depend on what else the machine is doing."""

import os
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from dllm_bench import BenchError
from dllm_bench.graders import sandbox, sleep_clock, symbolic

SANDBOX = sandbox.Sandbox(cpu_seconds=10, memory_mb=1024, allow_unsandboxed=True)
WORK = "import time\nwhile time.process_time() < 0.4: pass"


@pytest.fixture(autouse=True)
def chosen_sandbox():
    SANDBOX.check()  # before any limit is patched


def test_a_working_program_is_not_stopped_for_the_time_that_passes(monkeypatch):
    monkeypatch.setattr(sleep_clock, "SAMPLE_SECONDS", 0.05)
    monkeypatch.setattr(sandbox, "SLEEP_FACTOR", 0.02)  # half of the program's CPU time
    assert SANDBOX.run([WORK]) is None
    assert SANDBOX.run(["import time\nwhile True: time.sleep(0.05)"]) == "time limit"


def test_a_program_that_waits_for_a_core_is_not_asleep(monkeypatch):
    monkeypatch.setattr(sleep_clock, "SAMPLE_SECONDS", 0)
    for state, has_slept in (("running", False), ("disk-sleep", False), ("sleeping", True)):
        starved = SimpleNamespace(
            status=lambda state=state: state, cpu_times=lambda: (0, 0), children=lambda **_: []
        )
        monkeypatch.setattr(sleep_clock.psutil, "Process", lambda _, starved=starved: starved)
        assert sleep_clock.SleepClock(0)._has_slept() is has_slept


def test_a_program_that_never_gets_its_cpu_time_is_an_error_and_no_wrong_answer(monkeypatch):
    monkeypatch.setattr(sandbox, "WALL_FACTOR", 0)
    with pytest.raises(BenchError, match="too busy"):
        SANDBOX.run([WORK])


def test_a_program_that_is_killed_from_outside_runs_again(monkeypatch):
    started, start = [], subprocess.Popen

    def killed_at_first(*arguments, **keywords):
        started.append(start(*arguments, **keywords))
        if len(started) == 1:
            while not os.fstat(keywords["stdout"].fileno()).st_size:  # until it has started
                time.sleep(0.01)
            started[0].kill()
        return started[-1]

    monkeypatch.setattr(subprocess, "Popen", killed_at_first)
    assert (SANDBOX.run([WORK]), len(started)) == (None, 2)


@pytest.mark.parametrize(("end", "is_error"), [(signal.SIGKILL, True), (signal.SIGPROF, False)])
def test_only_its_own_cpu_limit_makes_a_comparison_unequal(monkeypatch, end, is_error):
    worker = f"import os; print('ready', flush=True); input(); os.kill(os.getpid(), {int(end)})"
    start = subprocess.Popen
    monkeypatch.setattr(
        subprocess, "Popen", lambda _, **keywords: start([sys.executable, "-c", worker], **keywords)
    )
    if is_error:
        with pytest.raises(BenchError, match="killed twice"):
            symbolic.Symbolic().equal("x", "x")
    else:
        assert not symbolic.Symbolic().equal("x", "x")
