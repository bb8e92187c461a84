"""What keeps router training cheap: no repeated work, the model's device, and a time budget."""

import math
import shutil
from dataclasses import replace
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from checkpoints import TINY
from safetensors.torch import load_file

from dllm_bench.engine.results import Prompt
from dllm_bench.reproduce.cells import plan_tables
from dllm_bench.reproduce.papers import ReproduceOptions
from dllm_bench.reproduce.routers import plan_training
from dllm_bench.router_training import training
from dllm_bench.router_training.examples import ExampleMaker
from dllm_bench.router_training.fitting import Fit
from dllm_bench.router_training.recipe import plan_recipes
from dllm_bench.runs.budget import Budget, OutOfTime
from dllm_bench.runs.workers import Workers

SMALL = ["tasks=[sudoku]", "lbs_prompts=10", "lbs_masks=1", "lps_prompts=12", "chunk=5"]
SMALL += ["lbs_epochs=2", "lps_epochs=2", "filter_epochs=2"]
SMALL = [f"routers.{option}" for option in SMALL] + ["model.device=cpu"]


class BudgetOfSteps(Budget):
    """Runs out after some chunks or epochs, whatever the clock says."""

    seconds_left = math.inf

    def __init__(self, steps):
        self._steps = steps

    def check(self):
        self._steps -= 1
        if self._steps < 0:
            raise OutOfTime


@pytest.fixture(scope="module")
def workers():
    with Workers() as workers:
        yield workers


@pytest.fixture(scope="module")
def recipe(workers, tmp_path_factory):
    """A recipe whose routers have been trained without a stop."""
    folder = tmp_path_factory.mktemp("unbroken")
    [recipe] = plan_recipes([*SMALL, f"output_dir={folder}"], workers.loader)
    training.train_routers([recipe], workers)
    return recipe


def weights(recipe):
    return {kind: load_file(path) for kind, path in recipe.paths.items()}


def test_a_stopped_training_resumes_and_generates_no_answer_twice(
    recipe, workers, tmp_path, monkeypatch
):
    generated, make = [], ExampleMaker.make

    def counting(*arguments):
        answers, examples = make(*arguments)
        generated.extend(answers)
        return answers, examples

    monkeypatch.setattr(ExampleMaker, "make", counting)
    stopped, stops = replace(recipe, folder=tmp_path), []
    while training.lacking_routers(stopped):
        assert len(stops) < 20
        try:
            training.train_routers([stopped], workers, BudgetOfSteps(3))
        except OutOfTime:
            stops.append((len(generated), len(training.lacking_routers(stopped))))
    # It stopped before LBS was fitted, among LPS's chunks, and while fitting the others.
    assert {(10, 3), (10, 2), (12, 1)} <= set(stops)
    assert len(generated) == len(set(generated)) == 12
    torch.testing.assert_close(weights(stopped), weights(recipe))


def test_a_worker_skips_a_chunk_that_reaches_it_too_late(recipe, workers, tmp_path):
    budget = BudgetOfSteps(math.inf)
    budget.seconds_left = -1
    with pytest.raises(OutOfTime):
        training.train_routers([replace(recipe, folder=tmp_path)], workers, budget)
    assert not list(tmp_path.rglob("*.npz"))


def test_the_command_obeys_hours(bench, tmp_path):
    outcome = bench.call("train-routers", *SMALL, f"output_dir={tmp_path}", "hours=1e-9")
    assert (outcome.status, "The time is up" in outcome.err) == (0, True)
    assert not list(tmp_path.rglob("*.safetensors"))


def test_a_replay_reuses_its_generations_passes_and_gives_the_same_examples(recipe, tiny):
    segments = []
    model = replace(tiny, network=lambda batch: segments.extend(batch) or tiny.network(batch))
    maker = ExampleMaker(model, recipe.engine, block_length=8)
    texts = islice(recipe.prompts.lps, 4)
    prompts = [Prompt(str(at), tiny.encode(text)) for at, text in enumerate(texts)]
    answers, _ = maker.make(prompts, {}, lbs_masks=1)
    generation_passes = len(segments) - len(prompts)

    segments.clear()
    none, apart = maker.make(prompts, answers, None)
    replay_passes = len(segments)
    segments.clear()
    again, together = maker.make(prompts, {}, None)
    assert not none
    np.testing.assert_equal(again, answers)
    assert len(segments) < generation_passes + replay_passes
    for key in apart:
        np.testing.assert_allclose(together[key], apart[key], atol=1e-4)


@pytest.mark.parametrize(("has_gpu", "expected"), [(True, "cuda:1"), (False, "cpu")])
def test_routers_are_fitted_on_the_models_gpu_if_it_is_here(monkeypatch, has_gpu, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_gpu)
    loader = SimpleNamespace(devices=(torch.device("cuda:1"),))
    assert training.fitting_device(loader) == torch.device(expected)


def test_a_full_gpu_moves_the_fitting_to_the_cpu(recipe, workers, tmp_path, monkeypatch, caplog):
    # The meta device stands in for a GPU, so a tensor that was left on the CPU shows.
    devices, run = set(), Fit.run

    def out_of_memory_off_the_cpu(fit, network, *rest):
        if next(network.parameters()).is_meta:
            fit = replace(fit, validate=lambda _: (0.0,), losses=full, warm_up_losses=None)
        return run(fit, network, *rest)

    def full(network, batch):
        devices.update(tensor.device.type for tensor in (*network.parameters(), *batch.values()))
        raise torch.OutOfMemoryError("CUDA out of memory.")

    monkeypatch.setattr(training, "fitting_device", lambda _: torch.device("meta"))
    monkeypatch.setattr(Fit, "run", out_of_memory_off_the_cpu)
    training.train_routers([moved := replace(recipe, folder=tmp_path)], workers)
    assert devices == {"meta"}
    assert caplog.text.count("so they are fitted on the CPU") == 1
    torch.testing.assert_close(weights(moved), weights(recipe))


def test_routers_of_the_first_release_are_found_and_not_trained_again(workers, tmp_path):
    """The shipped routers were trained by that release, with `routers=tiny`."""
    folder = shutil.copytree(TINY / "routers", tmp_path / "routers")
    recipes = plan_recipes(["model.device=cpu", f"output_dir={folder}"], workers.loader)
    assert len(training.train_routers(recipes, workers, BudgetOfSteps(0))) == 6


def test_reproduce_finds_the_first_releases_folder(workers, tmp_path):
    arguments = ["paper=eb_decode", "scale=tiny", "table=table1", "task=sudoku", *SMALL]
    options = ReproduceOptions.parse([*arguments, f"output_dir={tmp_path}"])

    def planned():
        [table] = plan_tables(options)
        [found] = plan_training(table.cells, options, workers.loader)
        return found.recipe

    current, released = (tmp_path / f"routers/tiny_masked-{id}" for id in planned().ids)
    assert planned().folder == current
    released.mkdir(parents=True)
    assert planned().folder == released


def test_a_bug_on_the_gpu_does_not_move_the_fitting(recipe, workers, tmp_path, monkeypatch):
    def fit_lbs(self, *_):
        assert self._device.type == "meta"
        raise RuntimeError("The size of tensor a must match the size of tensor b")

    monkeypatch.setattr(training, "fitting_device", lambda _: torch.device("meta"))
    monkeypatch.setattr(training.RouterTraining, "_fit_lbs", fit_lbs)
    with pytest.raises(RuntimeError, match="size of tensor"):
        training.train_routers([replace(recipe, folder=tmp_path)], workers)
