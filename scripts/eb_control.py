"""EB-Decode's positive control: trains its routers on a scripted model built to reward them.

Run it as `python -m scripts.eb_control`. The exit status is 1 if a target is missed.
"""

import argparse
import sys
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from pydantic import PrivateAttr
from tabulate import tabulate

from dllm_bench import load_decoder, load_task
from dllm_bench.decoders.eb_decode import EbDecode
from dllm_bench.decoders.fast_dllm import FastDllm
from dllm_bench.engine.arrays import Integers
from dllm_bench.engine.decoder import BaseDecoder
from dllm_bench.engine.loop import Engine
from dllm_bench.engine.masked.canvas import Canvas
from dllm_bench.engine.masked.prediction import Prediction
from dllm_bench.engine.results import UNSEEN, Prompt, Trace
from dllm_bench.engine.settings import EngineSettings
from dllm_bench.models.loading import ModelLoader
from dllm_bench.models.model import Model
from dllm_bench.router_training.examples import Arrays
from dllm_bench.router_training.recipe import Recipe, plan_recipes
from dllm_bench.router_training.training import train_routers
from dllm_bench.runs.work import Assignment, Items, Pool
from dllm_bench.runs.workers import Workers
from scripts.eb_control_model import BLOCK_LENGTH, LENGTH, Script, ScriptedLoader

GAIN = 1.15  # times Fast-dLLM's TPF
NO_GAIN = 1.02  # times Fast-dLLM's TPF
FALSE_ACCEPTANCES = 0.01
PLANTED_FOUND = 0.95
TASK = "running_totals"  # its prompts only seed the scripted answers; its test items are held out
BASELINE = "Fast-dLLM"
SHUFFLED = "EB-Decode, shuffled labels"
TRAINED = {"EB-Decode": {}, "LBS alone": {"lps": False}, "LPS alone": {"lbs": False}}
SHORTCUTS: dict[str, dict[str, float | None]] = {
    **{f"Fast-dLLM at {value}": {"threshold": value} for value in (0.5, 0.28, 0.27, 0.25, 0.2)},
    "Fast-dLLM, one block": {"block_length": None},
}


@dataclass(frozen=True)
class Sizes:
    training_prompts: int
    held_out_prompts: int
    epochs: int


FULL = Sizes(100, 50, 3)
QUICK = Sizes(30, 4, 3)


@dataclass(frozen=True)
class Measurement:
    """A candidate is an open position of the active block in one pass."""

    tpf: float
    accuracy: float  # of whole answers
    false_of_wrong: float  # wrong tokens committed, over wrong candidates
    false_of_accepted: float  # the same, over all tokens committed
    wrong_candidates: int
    # Of LBS's choice on the empty canvas, and of the first block, against the planted positions.
    lbs_precision: float | None = None
    lbs_recall: float | None = None
    planted_first: float | None = None


class WatchedEbDecode(EbDecode):
    """Notes, by item, what LBS chose first and which blocks followed. It changes no decision."""

    _first_choice: dict[str, Integers] = PrivateAttr(default_factory=dict)
    _blocks: dict[str, list[Integers]] = PrivateAttr(default_factory=dict)

    def choose_block(self, canvas: Canvas, masks: Prediction) -> Generator[Any, Any, Integers]:
        if self.lbs and len(masks) == canvas.length:
            is_ready = self._readiness(masks) > self.lbs_threshold
            self._first_choice[canvas.item] = masks.positions[is_ready]
        block = yield from super().choose_block(canvas, masks)
        self._blocks.setdefault(canvas.item, []).append(block)
        return block


def shuffle_labels(examples: Arrays, random: np.random.Generator) -> None:
    """Shuffle the labels among the real positions, which keeps their distribution."""
    if "loss" in examples:
        labels = examples["loss"]
        is_real = examples["is_real"]
    else:
        labels = examples["is_final"]
        open_count = examples["is_open"].sum(axis=1, keepdims=True)
        is_real = np.arange(labels.shape[1]) < open_count
    labels[is_real] = random.permutation(labels[is_real])


@dataclass
class ShufflingPool:
    """Shuffles the labels of each chunk of examples on its way from the model to the disk."""

    pool: Pool
    random: np.random.Generator
    is_remote: bool = False

    def run(self, loader: ModelLoader, assignments: Iterable[Assignment]) -> None:
        shuffling = (
            replace(assignment, deliver=partial(self._deliver, assignment.deliver))
            for assignment in assignments
        )
        self.pool.run(loader, shuffling)

    def start(self, job: Callable[[], Any]) -> Future[Any]:
        return self.pool.start(job)

    def _deliver(self, deliver: Callable[[Items], None], results: Items) -> None:
        for result in results.values():
            if isinstance(result, tuple):  # answers and examples, and not embeddings or an error
                shuffle_labels(result[1], self.random)
        deliver(results)


class ShufflingWorkers(Workers):
    def __init__(self, seed: int) -> None:
        super().__init__()
        self._random = np.random.default_rng(seed)

    def pool_for(self, loader: ModelLoader) -> Pool:
        return ShufflingPool(super().pool_for(loader), self._random)


def recipe_for(sizes: Sizes, seed: int, folder: Path) -> Recipe:
    options = {
        "tasks": f"[{TASK}]",
        "block_length": BLOCK_LENGTH,
        "lbs_prompts": sizes.training_prompts,
        "lbs_masks": 2,
        "lbs_epochs": sizes.epochs,
        "lbs_batch_size": 4,
        "lbs_warm_up_steps": 30,  # so that the paper's loss gets its turn in so short a training
        "lps_prompts": sizes.training_prompts,
        "lps_epochs": sizes.epochs,
        "lps_batch_size": 8,
        "filter_epochs": 1,  # Learn2PD's filter is trained too, but the control does not use it
    }
    overrides = ["model=tiny_masked", "model.device=cpu", f"gen_length={LENGTH}", f"seed={seed}"]
    overrides += [f"routers.{key}={value}" for key, value in options.items()]
    [recipe] = plan_recipes(overrides, ScriptedLoader)
    return replace(recipe, folder=folder)


def held_out_prompts(sizes: Sizes, seed: int) -> list[str]:
    selection = load_task(TASK, protocol="tiny").select(sizes.held_out_prompts, seed)
    return [item.prompt for item in selection.items]


def count_wrong_candidates(trace: Trace, blocks: list[Integers], answer: Integers) -> int:
    is_wrong = (trace.top_token != UNSEEN) & (trace.top_token != answer)
    count = first_pass = 0
    for block in blocks:
        last_pass = int(trace.commit_pass[block].max())
        count += int(is_wrong[first_pass : last_pass + 1, block].sum())
        first_pass = last_pass + 1
    return count


def blocks_of(decoder: BaseDecoder, prompt: Prompt) -> list[Integers]:
    if isinstance(decoder, WatchedEbDecode):
        return decoder._blocks[prompt.id]
    assert isinstance(decoder, FastDllm)
    return np.split(np.arange(LENGTH), LENGTH // (decoder.block_length or LENGTH))


def measure(model: Model, decoder: BaseDecoder, texts: list[str]) -> Measurement:
    prompts = [Prompt(str(index), model.encode(text)) for index, text in enumerate(texts)]
    scripts = [Script.of(prompt.token_ids, model.card.vocabulary) for prompt in prompts]
    settings = EngineSettings(gen_length=LENGTH, batch_size=16)
    generations = Engine(model, decoder, settings, trace=True).run_all(prompts)
    wrong_candidates = 0
    for prompt, script, generation in zip(prompts, scripts, generations, strict=True):
        assert generation.trace
        blocks = blocks_of(decoder, prompt)
        wrong_candidates += count_wrong_candidates(generation.trace, blocks, script.answer)
    tokens = np.array([generation.token_ids for generation in generations])
    is_wrong = tokens != [script.answer for script in scripts]
    measurement = Measurement(
        tpf=tokens.size / sum(generation.passes for generation in generations),
        accuracy=1 - is_wrong.any(axis=1).mean(),
        false_of_wrong=is_wrong.sum() / max(1, wrong_candidates),
        false_of_accepted=is_wrong.mean(),
        wrong_candidates=wrong_candidates,
    )
    if not (isinstance(decoder, WatchedEbDecode) and decoder.lbs):
        return measurement
    is_planted = np.array([script.is_planted for script in scripts])
    is_chosen, in_first_block = np.zeros((2, *is_planted.shape), dtype=bool)
    for row, prompt in enumerate(prompts):
        is_chosen[row, decoder._first_choice[prompt.id]] = True
        in_first_block[row, decoder._blocks[prompt.id][0]] = True
    return replace(
        measurement,
        lbs_precision=is_planted[is_chosen].mean() if is_chosen.any() else None,
        lbs_recall=is_chosen[is_planted].mean(),
        planted_first=in_first_block[is_planted].mean(),
    )


def eb_decode(routers: Path, **options: bool) -> WatchedEbDecode:
    decoder = load_decoder("eb_decode", routers=str(routers), **options)
    return WatchedEbDecode(**decoder.model_dump())


def run_control(sizes: Sizes, seed: int, folder: Path) -> dict[str, Measurement]:
    """Trains both sets of routers under `folder`, and measures every row on held-out prompts."""
    recipe = recipe_for(sizes, seed, folder / "trained")
    shuffled = replace(recipe, folder=folder / "shuffled")
    with Workers() as workers:
        train_routers([recipe], workers)
    with ShufflingWorkers(seed) as workers:
        train_routers([shuffled], workers)
    decoders = {
        BASELINE: load_decoder("fast_dllm"),
        **{name: eb_decode(recipe.folder, **options) for name, options in TRAINED.items()},
        SHUFFLED: eb_decode(shuffled.folder),
        **{name: load_decoder("fast_dllm", **options) for name, options in SHORTCUTS.items()},
    }
    model = recipe.loader.load()
    prompts = held_out_prompts(sizes, seed)
    return {name: measure(model, decoder, prompts) for name, decoder in decoders.items()}


def missed_targets(rows: dict[str, Measurement]) -> list[str]:
    gains = {name: row.tpf / rows[BASELINE].tpf for name, row in rows.items()}
    is_safe = {
        name: max(row.false_of_wrong, row.false_of_accepted) <= FALSE_ACCEPTANCES
        for name, row in rows.items()
    }
    missed = []
    for name in TRAINED:
        if gains[name] < GAIN:
            missed.append(f"{name} reaches less than {GAIN} times Fast-dLLM's TPF.")
        if not is_safe[name]:
            missed.append(f"{name} has more than {FALSE_ACCEPTANCES:.0%} false acceptances.")
        if not rows[name].wrong_candidates:
            missed.append(f"{name} met no wrong candidate, so it could not have failed.")
    both = rows["EB-Decode"]
    if min(both.lbs_precision or 0, both.lbs_recall or 0) < PLANTED_FOUND:
        missed.append("LBS does not find the planted positions.")
    if (both.planted_first or 0) < PLANTED_FOUND:
        missed.append("The decoder's first block does not hold the planted positions.")
    if gains[SHUFFLED] > NO_GAIN:
        missed.append("Routers trained on shuffled labels gain over Fast-dLLM.")
    missed += [
        f"{name} gains as much without routers, and as safely."
        for name in SHORTCUTS
        if gains[name] >= GAIN and is_safe[name]
    ]
    return missed


def table(rows: dict[str, Measurement]) -> str:
    def percent(share: float | None) -> str:
        return "" if share is None else f"{share:.2%}"

    cells = [
        {
            "Decoder": name,
            "TPF": f"{row.tpf:.2f}",
            "Gain": f"{row.tpf / rows[BASELINE].tpf:.2f}",
            "Accuracy": percent(row.accuracy),
            "Wrong candidates": str(row.wrong_candidates),
            "False / wrong": percent(row.false_of_wrong),
            "False / accepted": percent(row.false_of_accepted),
            "LBS precision": percent(row.lbs_precision),
            "LBS recall": percent(row.lbs_recall),
            "Planted in first block": percent(row.planted_first),
        }
        for name, row in rows.items()
    ]
    return tabulate(cells, headers="keys", tablefmt="github", disable_numparse=True)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--quick", action="store_true", help="use the test's small sizes")
    options = parser.parse_args(arguments)
    status = 0
    for seed in options.seeds:
        with TemporaryDirectory() as folder:
            rows = run_control(QUICK if options.quick else FULL, seed, Path(folder))
        missed = missed_targets(rows)
        print(f"\nSeed {seed}\n\n{table(rows)}\n", *missed or ["Every target is met."], sep="\n")
        status |= bool(missed)
    return status


if __name__ == "__main__":
    sys.exit(main())
