"""What keeps router training cheap: no repeated work, the model's device, and a time budget."""

import json
import math
import shutil
from concurrent.futures import Future
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch
from checkpoints import TINY
from safetensors.torch import load_file

from dllm_bench.engine.results import Prompt
from dllm_bench.errors import BenchError
from dllm_bench.reproduce.cells import plan_tables
from dllm_bench.reproduce.papers import ReproduceOptions
from dllm_bench.reproduce.routers import plan_training
from dllm_bench.router_training import jobs, shares, training
from dllm_bench.router_training.examples import ExampleMaker
from dllm_bench.router_training.fitting import Fit
from dllm_bench.router_training.recipe import plan_recipes
from dllm_bench.router_training.settings import router_settings
from dllm_bench.router_training.shares import StoredShare
from dllm_bench.router_training.training import RouterTraining
from dllm_bench.runs.pool import LocalPool
from dllm_bench.runs.workers import Workers

SMALL = ["tasks=[sudoku]", "lbs_prompts=10", "lbs_masks=1", "lps_prompts=12", "chunk=5"]
SMALL += ["lbs_epochs=2", "lps_epochs=2", "filter_epochs=2"]
SMALL = [f"routers.{option}" for option in SMALL] + ["model.device=cpu"]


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


def advance(recipe, workers, seconds):
    """A new command's training, after one step."""
    trained = RouterTraining(recipe)
    trained.advance(workers, seconds)
    trained.collect()
    return trained


def test_provisional_routers_grow_into_those_of_one_go(workers, tmp_path, monkeypatch):
    sizes = ["routers.lbs_prompts=16", "routers.lps_prompts=36", "routers.chunk=12"]
    [recipe] = plan_recipes([*SMALL, *sizes, f"output_dir={tmp_path}/one-go"], workers.loader)
    advance(recipe, workers, math.inf)
    generated, make = [], ExampleMaker.make

    def counting(*arguments):
        answers, examples = make(*arguments)
        generated.extend(answers)
        return answers, examples

    monkeypatch.setattr(ExampleMaker, "make", counting)
    monkeypatch.setattr(shares, "FIRST_PROMPTS", 10)
    grown = replace(recipe, folder=tmp_path / "grown")
    first = advance(grown, workers, 0)
    headers = {kind: router.header for kind, router in first.best_routers().items()}
    assert [header["provisional"] for header in headers.values()] == [10 / 16, 10 / 36, 10 / 36]
    assert {header["epochs"] for header in headers.values()} == {1}
    assert not first.is_done
    assert not list(grown.folder.glob("*.safetensors"))
    assert advance(grown, workers, 0).best_folder.name == "provisional-1"

    # From here on the clock plays no part: there is time for one step, and for all its epochs.
    generated.clear()
    steps = iter([2 / 3, None])
    with monkeypatch.context() as patch:
        patch.setattr(StoredShare, "next_share", lambda *_: next(steps))
        second = advance(grown, workers, 1e6)
    assert (second.best_folder.name, second.share) == ("provisional-2", 2 / 3)
    assert training.lacking_routers(grown) == {"lps", "learn2pd"}
    assert second.fitted_share == 2 / 3

    assert advance(grown, workers, math.inf).best_folder == grown.folder
    assert len(generated) == len(set(generated)) == 36
    for kind, path in recipe.paths.items():
        assert grown.paths[kind].read_bytes() == path.read_bytes()
    assert sorted(grown.folder.iterdir()) == sorted(grown.paths.values())


def test_a_fitting_that_is_cut_short_is_provisional_and_continues(recipe, workers, tmp_path, bench):
    cut = replace(recipe, folder=tmp_path / "cut")
    folder = advance(cut, workers, 0).best_folder
    bench.run("decoder=eb_decode", f"decoder.routers={folder}", "task=sudoku", "limit=1")
    assert json.loads((bench.folder / "run.json").read_text())["provisional"] == 1
    assert "Its routers are provisional" in bench.summary()["notes"].item()

    copied = replace(recipe, folder=shutil.copytree(folder, tmp_path / "copied"))
    assert len(training.lacking_routers(copied)) == 3
    assert advance(cut, workers, 0).is_done
    torch.testing.assert_close(weights(cut), weights(recipe))


@pytest.mark.parametrize(
    ("hours", "worker_count", "lps_prompts"),
    [(0.1, 1, 20), (2, 1, 1200), (1, 8, 4800), (20, 1, 10_000)],
)
def test_the_steps_fill_the_time_and_never_pass_it(hours, worker_count, lps_prompts):
    settings = router_settings({}, "eb_decode")
    stored = StoredShare(0, {"lbs": 0.03, "lps": 5.0})
    seconds = 3600 * hours
    while share := stored.next_share(seconds, settings, worker_count):
        seconds -= stored.seconds_to_reach(share, settings, worker_count)
        stored.share = share
    assert seconds >= 0
    assert shares.prompt_counts(settings, stored.share)["lps"] == lps_prompts


def test_fitting_holds_up_nothing_and_survives_its_worker(recipe, workers, tmp_path, monkeypatch):
    lent = Future()
    monkeypatch.setattr(LocalPool, "start", lambda *_: lent)
    trained = RouterTraining(replace(recipe, folder=tmp_path))
    trained.advance(workers, math.inf)
    assert trained.is_fitting
    with pytest.raises(BenchError, match="Another process is working"):
        RouterTraining(trained.recipe).advance(workers, math.inf)
    lent.set_exception(RuntimeError("The worker died."))
    assert not trained.is_fitting
    trained.collect()
    torch.testing.assert_close(weights(trained.recipe), weights(recipe))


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
    assert jobs.fitting_device(torch.device("cuda:1")) == torch.device(expected)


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

    monkeypatch.setattr(jobs, "fitting_device", lambda _: torch.device("meta"))
    monkeypatch.setattr(Fit, "run", out_of_memory_off_the_cpu)
    training.train_routers([moved := replace(recipe, folder=tmp_path)], workers)
    assert devices == {"meta"}
    assert caplog.text.count("so it is fitted on the CPU") == 3
    torch.testing.assert_close(weights(moved), weights(recipe))


def test_routers_of_the_first_release_are_found_and_not_trained_again(workers, tmp_path):
    """The shipped routers were trained by that release, with `routers=tiny`."""
    folder = shutil.copytree(TINY / "routers", tmp_path / "routers")
    recipes = plan_recipes(["model.device=cpu", f"output_dir={folder}"], workers.loader)
    assert [RouterTraining(recipe).is_done for recipe in recipes] == [True, True]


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
    def fit_lbs(job, device):
        assert device.type == "meta"
        raise RuntimeError("The size of tensor a must match the size of tensor b")

    monkeypatch.setattr(jobs, "fitting_device", lambda _: torch.device("meta"))
    monkeypatch.setattr(jobs.FittingJob, "_fit_lbs", fit_lbs)
    with pytest.raises(RuntimeError, match="size of tensor"):
        training.train_routers([replace(recipe, folder=tmp_path)], workers)
