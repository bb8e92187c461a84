"""Runs a command of dllm-bench, or a script, on the simulated GPU."""

import runpy
import sys
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]

if __name__ == "__main__":
    sys.path[:1] = [str(TESTS.parent), str(TESTS)]
    from simulated_gpu.device import install

    install()
    if sys.argv[1].endswith(".py"):
        del sys.argv[0]
        runpy.run_path(sys.argv[0], run_name="__main__")
    else:
        runpy.run_module("dllm_bench", run_name="__main__")
