"""Train the embedded `tiny_masked` model. Takes about 40 minutes on one core."""

import argparse
from pathlib import Path

import torch

from dllm_bench.config.resolve import resolve_runs
from dllm_bench.models.checkpoint import BUILTIN_FOLDER
from dllm_bench.tasks.generated import GeneratedTask
from dllm_bench.training.tiny_masked import Source, train

EXAMPLES_PER_STEP = {"running_totals": 9, "sudoku": 11, "countdown": 22}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=BUILTIN_FOLDER / "tiny_masked")
    parser.add_argument("--steps", type=int, default=6000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    sources = []
    for name, count in EXAMPLES_PER_STEP.items():
        [run] = resolve_runs([f"task={name}", "protocol=tiny"])
        assert isinstance(run.task, GeneratedTask)
        sources.append(Source(run.task, run.settings.gen_length, count))
    train(sources, arguments.output, arguments.steps, arguments.seed)


if __name__ == "__main__":
    main()
