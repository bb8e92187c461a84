"""Runs a command of dllm-bench, or a script, on the simulated GPU."""

import runpy
import sys
from pathlib import Path

import torch

TESTS = Path(__file__).resolve().parents[1]

if __name__ == "__main__":
    sys.path[:1] = [str(TESTS.parent), str(TESTS)]
    from simulated_gpu.device import install

    install()
    if sys.argv[1].endswith(".py"):
        del sys.argv[0]
        runpy.run_path(sys.argv[0], run_name="__main__")
    else:
        from dllm_bench.reproduce import preflight

        # It would ask another process, which has no GPU.
        preflight.free_on_gpus = lambda: [torch.cuda.mem_get_info()[0]]
        runpy.run_module("dllm_bench", run_name="__main__")
