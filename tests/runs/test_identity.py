"""What an earlier release stored keeps its identity."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from commandline import read_jsonl
from scripted import use_in_runs

from dllm_bench import load_decoder, load_task
from dllm_bench.config.sweep import resolve_runs
from dllm_bench.decoders.fast_dllm import FastDllm
from dllm_bench.models.sources.checkpoint import BUILTIN_FOLDER
from dllm_bench.router_training.recipe import plan_recipes
from dllm_bench.router_training.training import lacking_routers
from dllm_bench.routers.storage import StoredRouter, save_router
from dllm_bench.runs.plan import plan_runs

RELEASED = Path(__file__).parents[1] / "formats/v1-sweep"
SWEEP = ("-m", "decoder=vanilla,fast_dllm", "task=sudoku", "model.kernels=plain")
# The hash in the name of each run's folder, as release 0.1.0 gives it.
HASHES = {
    "decoder=vanilla task=countdown": "60c67802f605",
    "decoder=fast_dllm decoder.cache=dual batch_size=4": "8fbd79db1349",
    "decoder=adablock protocol=lsp task.shots=2": "1db9d6fdc567",
    "model=tiny_gemma decoder=vanilla": "40b2a3be3b3a",
    "model=tiny_gemma decoder=oba": "0734a341d577",
    "model=tiny_gemma decoder=flowblock": "823a353c4b59",
}


def test_released_runs_resume_and_are_not_decoded_again(bench, monkeypatch, tiny):
    shutil.copytree(RELEASED, bench.root)
    before = [read_jsonl(each / "samples.jsonl") for each in bench.folders]
    loads = use_in_runs(monkeypatch, tiny)
    assert "‡" not in bench.run(*SWEEP, "limit=2").out
    assert not loads
    bench.run(*SWEEP, "limit=3")
    after = [read_jsonl(each / "samples.jsonl") for each in bench.folders]
    assert ([each[:2] for each in after], [len(each) for each in after]) == (before, [3, 3])


@pytest.mark.parametrize("overrides", HASHES)
def test_a_released_command_gives_the_same_folder(overrides):
    common = ["limit=1", "model.device=cpu", "model.kernels=plain"]
    [plan] = plan_runs(resolve_runs([*overrides.split(), *common]))
    [released] = plan.loader.checkpoint.earlier_revisions
    any_size = replace(plan.spec, is_accuracy_run=True)
    as_released = replace(plan, spec=any_size, model_revision=released)
    assert as_released.path.name[-12:] == HASHES[overrides]


def test_a_new_option_counts_only_off_its_default():
    class Later(FastDllm):
        __module__ = FastDllm.__module__
        patience: int = 3

    released = load_decoder("fast_dllm").identity_options()
    assert Later().identity_options() == Later(patience=3).identity_options() == released
    assert Later(patience=4).identity_options() == released | {"patience": 4}


def test_a_new_option_of_a_task_counts_only_off_its_default():
    task = load_task("sudoku")

    class Later(type(task)):
        __module__ = type(task).__module__
        hints: int = 0

    assert Later(**dict(task)).prompt_settings() == task.prompt_settings()
    assert Later(**dict(task), hints=1).prompt_settings()["hints"] == 1


def test_released_routers_are_not_trained_again_unless_lbs_collapsed(tmp_path):
    shutil.copytree(BUILTIN_FOLDER / "tiny_masked/routers", tmp_path, dirs_exist_ok=True)
    recipes = plan_recipes(["model=tiny_masked", "model.device=cpu", f"output_dir={tmp_path}"])
    assert [lacking_routers(recipe) for recipe in recipes] == [set(), set()]
    lbs = StoredRouter.open(recipes[0].paths["lbs"])
    save_router(lbs.path, lbs.load(), lbs.header | {"validation_loss": {"trained": 0.0}})
    assert lacking_routers(recipes[0]) == {"lbs"}
