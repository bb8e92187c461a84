"""What an earlier release stored is found by its identity."""

import json
import shutil
from pathlib import Path

import pytest
from commandline import read_jsonl
from scripted import use_in_runs

from dllm_bench.config.sweep import resolve_runs
from dllm_bench.models.sources.checkpoint import BUILTIN_FOLDER
from dllm_bench.router_training.recipe import plan_recipes
from dllm_bench.router_training.training import lacking_routers
from dllm_bench.routers.storage import StoredRouter, save_router
from dllm_bench.runs.plan import plan_runs
from dllm_bench.store.folder import RunFolder

RELEASED = Path(__file__).parents[1] / "formats/v1-sweep"
SWEEP = ("-m", "decoder=vanilla,fast_dllm", "task=sudoku", "model.kernels=plain")


def test_released_runs_resume_and_are_not_decoded_again(bench, monkeypatch, tiny):
    shutil.copytree(RELEASED, bench.root)
    before = [read_jsonl(each / "samples.jsonl") for each in bench.folders]
    loads = use_in_runs(monkeypatch, tiny)
    assert "‡" not in bench.run(*SWEEP, "limit=2").out
    assert not loads
    bench.run(*SWEEP, "limit=3")
    after = [read_jsonl(each / "samples.jsonl") for each in bench.folders]
    assert ([each[:2] for each in after], [len(each) for each in after]) == (before, [3, 3])


def stored_manifests():
    """Those of both releases and of format 2, each with the command that asks for its run."""
    for file in sorted(RELEASED.parent.glob("v*/*/run.json")):
        manifest = json.loads(file.read_text())
        config = manifest["config"]
        overrides = [f"{group}={name}" for group, name in manifest["names"].items()]
        overrides += [f"{key}={json.dumps(value)}" for key, value in manifest["changed"].items()]
        overrides += [f"batch_size={config['batch_size']}", "model.device=cpu", "limit=1"]
        if manifest["identity"]["conditions"]["kernels"] == "plain":
            overrides.append("model.kernels=plain")
        if "frontier" not in file.parts[-3]:
            yield pytest.param(file.parent, overrides, id=file.parent.name)


@pytest.mark.parametrize(("folder", "overrides"), list(stored_manifests()))
def test_a_stored_run_is_found_by_its_upgraded_identity(folder, overrides, tmp_path):
    renamed = shutil.copytree(folder, tmp_path / "another name")
    [plan] = plan_runs(resolve_runs([*overrides, f"output_dir={tmp_path}"]))
    assert plan.path == renamed
    upgraded = RunFolder(renamed).manifest
    assert upgraded["format_version"] == 2
    assert upgraded["identity"]["decoder_options"] == plan.identity["decoder_options"]
    [other] = plan_runs(resolve_runs([*overrides, f"output_dir={tmp_path}", "seed=1"]))
    assert not other.path.exists()


@pytest.mark.parametrize(
    ("options", "key", "changed"),
    [
        (lambda identity: identity["decoder_options"], "min_margin", "decoder.min_margin=1"),
        (lambda identity: identity["conditions"]["task_options"], "suffix", "task.suffix=x"),
    ],
)
def test_a_run_that_lacks_an_option_resumes_at_its_default_only(bench, options, key, changed):
    command = ("decoder=lsp", "task=sudoku", "gen_length=4", "limit=1")
    bench.run(*command)
    folder = bench.folder.rename(bench.root / "stored")
    manifest = json.loads((folder / "run.json").read_text())
    del options(manifest["identity"])[key]
    (folder / "run.json").write_text(json.dumps(manifest))
    bench.run(*command, "limit=2")
    assert (bench.folder, len(bench.log())) == (folder, 2)
    bench.run(*command, changed)
    assert len(bench.folders) == 2


def test_released_routers_are_not_trained_again_unless_lbs_collapsed(tmp_path):
    shutil.copytree(BUILTIN_FOLDER / "tiny_masked/routers", tmp_path, dirs_exist_ok=True)
    recipes = plan_recipes(["model=tiny_masked", "model.device=cpu", f"output_dir={tmp_path}"])
    assert [lacking_routers(recipe) for recipe in recipes] == [set(), set()]
    lbs = StoredRouter.open(recipes[0].paths["lbs"])
    save_router(lbs.path, lbs.load(), lbs.header | {"validation_loss": {"trained": 0.0}})
    assert lacking_routers(recipes[0]) == {"lbs"}


def test_format_2_opens_with_its_later_timings_and_its_batch_size(bench):
    shutil.copytree(RELEASED.with_name("v2-sweep"), bench.root)
    rows = bench.summary().set_index("decoder")
    assert set(rows["status"]) == {"complete"}
    assert (rows["side_by_side"]["lsp"], rows["batch_size"]["wino"]) == (True, 2)
