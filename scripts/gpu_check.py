"""Run the CUDA tests and the benchmark on random weights, and write one file with all results."""

import argparse
import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import TextIO

from dllm_bench.errors import BenchError
from dllm_bench.models.devices.hardware import choose_device, device_name
from dllm_bench.runs.manifest import versions

PROJECT = Path(__file__).resolve().parents[1]
# A limit only ends a step that hangs. It must leave room for compiling with a cold cache, which
# DiffusionGemma does eleven times, and the tests do for each model and precision.
STEP_SECONDS = 30 * 60
PYTEST = [
    "-m",
    "pytest",
    "-v",
    "--tb=short",
    "--show-capture=no",
]  # -v names each test as it starts


@dataclass(frozen=True)
class Step:
    title: str
    arguments: list[str]
    max_seconds: float = STEP_SECONDS


def benchmark(part: str, device: str, rounds: int) -> list[str]:
    return ["scripts/bench.py", part, "--device", device, "--rounds", str(rounds)]


def steps_for(device: str) -> list[Step]:
    """The most important come first, in case the check is stopped."""
    if device == "cpu":
        tests = ["tests/models/test_static.py", "-k", "any_segments or hardly_more"]
        return [Step("Small models", benchmark("small", device, 1)), Step("Tests", PYTEST + tests)]
    return [
        Step("LLaDA-8B", benchmark("llada", device, 3)),
        Step("CUDA tests", [*PYTEST, "-m", "cuda", "-n", "4"]),
        Step("Qwen2.5-7B", benchmark("qwen", device, 3)),
        Step("DiffusionGemma", benchmark("diffusion_gemma", device, 2)),
        Step("Dream-7B", benchmark("dream", device, 3)),
    ]


def run_step(step: Step, output: TextIO) -> str:
    """Returns how the step ended. It writes to `output` as it goes."""
    process = subprocess.Popen(
        [sys.executable, "-u", *step.arguments],
        cwd=PROJECT,
        env=os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"},
        stdout=output,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    try:
        status = process.wait(step.max_seconds)
    except subprocess.TimeoutExpired:
        return "ran out of time"
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    return f"failed with status {status}" if status else "passed"


def check(steps: list[Step], heading: str, file: Path) -> bool:
    """Nothing is held back from the file, so a check that is killed shows how far it got."""
    file.write_text(heading, encoding="utf-8")
    print(f"The results go to {file} as they come.")
    endings = []
    with file.open("a", encoding="utf-8") as output:
        for step in steps:
            print(f"{step.title}...", end=" ", flush=True)
            print(f"\n== {step.title}\n", file=output, flush=True)
            started = monotonic()
            ending = run_step(step, output)
            seconds = monotonic() - started
            print(ending)
            print(f"\n== {step.title}: {ending}, after {seconds:.0f} s", file=output, flush=True)
            endings.append(ending)
    return set(endings) == {"passed"}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto", help="cpu runs the same code on small models")
    parser.add_argument("--output", type=Path, default=Path("gpu-check.txt"))
    arguments = parser.parse_args()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)  # so that the running step is ended too
    try:
        device = choose_device(arguments.device)
        heading = f"{device_name(device)}\n{versions()}\n"
        if device.type == "cpu":
            note = "No GPU is used, so this checks only the code, on small models."
            print(note)
            heading += f"{note}\n"
        has_passed = check(steps_for(str(device)), heading, arguments.output)
    except (BenchError, OSError) as error:
        parser.error(str(error))
    except KeyboardInterrupt:
        print(f"\nStopped. {arguments.output} shows how far the check got.")
        return 130
    return int(not has_passed)


if __name__ == "__main__":
    sys.exit(main())
