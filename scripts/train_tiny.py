"""Train an embedded model. Each takes 13 to 45 minutes on one core."""

import argparse
import sys
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # so that `scripts` can be imported

from dllm_bench.config.sweep import resolve_runs
from dllm_bench.models.sources.checkpoint import BUILTIN_FOLDER
from dllm_bench.tasks.generated import GeneratedTask
from scripts.tiny_training import tiny_gemma, tiny_llada2, tiny_masked

STEPS = {"tiny_masked": 6000, "tiny_gemma": 4500, "tiny_llada2": 3750}
MASKED_EXAMPLES_PER_STEP = {"running_totals": 9, "sudoku": 11, "countdown": 22}


def task_and_length(model: str, task: str) -> tuple[GeneratedTask, int]:
    """The task and its `gen_length`, as the model's protocol sets them."""
    [run] = resolve_runs([f"model={model}", f"task={task}", "decoder=vanilla"])
    assert isinstance(run.task, GeneratedTask)
    return run.task, run.settings.gen_length


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=STEPS)
    parser.add_argument("--output", type=Path, help="default: the package's own copy")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    model = arguments.model
    folder = arguments.output or BUILTIN_FOLDER / model
    steps = arguments.steps or STEPS[model]
    if model == "tiny_llada2":
        # It learns the prompts of `tiny_masked`, so that both answer the same items.
        task, gen_length = task_and_length("tiny_masked", "running_totals")
        tiny_llada2.train(task, gen_length, folder, steps, arguments.seed)
    elif model == "tiny_gemma":
        task, _ = task_and_length(model, "running_totals")
        tiny_gemma.train(task, folder, steps, arguments.seed)
    else:
        sources = []
        for name, count in MASKED_EXAMPLES_PER_STEP.items():
            task, gen_length = task_and_length(model, name)
            sources.append(tiny_masked.Source(task, gen_length, count))
        tiny_masked.train(sources, folder, steps, arguments.seed)


if __name__ == "__main__":
    main()
