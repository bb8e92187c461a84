"""Code that differs from the shipped code is part of a run's identity, wherever it lies."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from commandline import COMMAND
from scripted import use_in_runs

import dllm_bench.decoders
from dllm_bench import load_task, shipped_code
from dllm_bench.config.sweep import resolve_runs
from dllm_bench.runs.plan import plan_runs
from dllm_bench.user_code import code_hash, import_target

QUICK = ("task=sudoku", "limit=1")

MINE = """from dllm_bench.decoders.fast_dllm import FastDllm


class Mine(FastDllm):
    threshold: float = 0.9
"""
OWN_TASK = """from dllm_bench.tasks.sudoku import Sudoku


class Puzzle(Sudoku):
    pass
"""


def test_the_list_of_shipped_code_is_current():
    listed = json.loads(shipped_code.HASHES.read_text())
    assert listed == shipped_code.current_hashes(), "Run: python scripts/record_shipped_code.py"


@pytest.fixture
def edit(monkeypatch):
    """Makes a file of the package differ from the list, as an edit to it would."""

    def edit_file(name):
        assert name in shipped_code.shipped_hashes()
        monkeypatch.setitem(shipped_code.shipped_hashes(), name, "another hash")
        shipped_code.engine_edits.cache_clear()

    yield edit_file
    shipped_code.engine_edits.cache_clear()


def folders(*overrides):
    specs = resolve_runs([*overrides, *QUICK, "model.device=cpu"], multirun=True)
    return {plan.spec.names["decoder"]: plan.path for plan in plan_runs(specs)}


@pytest.mark.parametrize(
    ("file", "new_runs"),
    [
        ("decoders/fast_dllm.py", {"fast_dllm"}),
        ("decoders/fixed_steps.py", {"vanilla"}),
        ("decoders/wino.py", set()),
        ("tasks/sudoku.py", {"fast_dllm", "vanilla", "lsp"}),
        ("tasks/generated.py", {"fast_dllm", "vanilla", "lsp"}),
        ("tasks/writingprompts.py", set()),
        ("graders/sudoku.py", set()),
        ("engine/loop.py", {"fast_dllm", "vanilla", "lsp"}),
    ],
)
def test_an_edit_renames_the_runs_whose_answers_it_can_change(edit, file, new_runs):
    before = folders("decoder=vanilla,fast_dllm,lsp")
    edit(file)
    after = folders("decoder=vanilla,fast_dllm,lsp")
    assert {name for name in before if before[name] != after[name]} == new_runs


def test_an_edited_grader_grades_again_and_decodes_nothing(bench, edit, monkeypatch, tiny):
    loads = use_in_runs(monkeypatch, tiny)
    bench.run(*QUICK)
    before = bench.log("verdicts")[-1]
    edit("graders/sudoku.py")
    bench.run(*QUICK)
    assert (len(loads), bench.log("verdicts")[-1] == before) == (1, False)


@pytest.mark.parametrize("file", ["graders/maths_equality.py", "graders/symbolic_worker.py"])
def test_a_graders_helpers_and_child_processes_are_its_code(edit, file):
    grader = type(load_task("gsm8k").make_grader())
    assert code_hash(grader) is None
    edit(file)
    assert code_hash(grader)


def test_a_copy_of_the_package_without_git_tells_an_edit_from_other_line_endings(bench, tmp_path):
    sweep = ("-m", "decoder=vanilla,fast_dllm", *QUICK)
    bench.run(*sweep)
    before = set(bench.folders)
    package = tmp_path / "site/dllm_bench"
    shutil.copytree(shipped_code.PACKAGE, package)
    vanilla = package / "decoders/vanilla.py"
    vanilla.write_bytes(vanilla.read_bytes().replace(b"\n", b"\r\n"))
    with (package / "decoders/fast_dllm.py").open("a") as file:
        file.write("\nfrom dllm_bench.decoders import extra\n")
    (package / "decoders/extra.py").write_text("RULE = 1\n")
    command = [*COMMAND, "run", *sweep, f"output_dir={bench.root}", "model.device=cpu"]
    environment = os.environ | {"PYTHONPATH": str(package.parent)}
    subprocess.run([*command, "trace_items=0"], cwd=tmp_path, env=environment, check=True)
    [new] = set(bench.folders) - before
    copies = json.loads((new / "run.json").read_text())["sources"]
    assert copies == [f"source/dllm_bench/decoders/{name}.py" for name in ("extra", "fast_dllm")]
    assert (new / copies[1]).read_bytes() == (package / "decoders/fast_dllm.py").read_bytes()


@pytest.fixture
def own(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    folder = tmp_path / "own"
    folder.mkdir()
    yield folder
    for module in ("mine", "dllm_bench.decoders.mine", "puzzle"):
        sys.modules.pop(module, None)


@pytest.mark.parametrize("module", ["mine", "dllm_bench.decoders.mine"])
def test_each_version_of_a_decoder_keeps_its_source(bench, own, monkeypatch, module):
    monkeypatch.setattr(dllm_bench.decoders, "__path__", [*dllm_bench.decoders.__path__, str(own)])
    (own / "decoder").mkdir()
    (own / "decoder/mine.yaml").write_text(f"_target_: {module}.Mine\n")
    versions = [MINE, MINE.replace("0.9", "0.1")]
    base = import_target("dllm_bench.decoders.fast_dllm.FastDllm")
    for version in versions:
        (own / "mine.py").write_text(version)
        bench.run("-cd", own, "decoder=mine", *QUICK)
    manifests = {each: json.loads((each / "run.json").read_text()) for each in bench.folders}
    oldest_first = sorted(manifests, key=lambda each: manifests[each]["created"])
    copy = f"source/{module.replace('.', '/')}.py"
    assert [(each / copy).read_text() for each in oldest_first] == versions
    assert manifests[oldest_first[1]]["config"]["decoder"]["threshold"] == 0.1
    assert issubclass(import_target(f"{module}.Mine"), base)  # the shipped class was not reloaded


def test_a_stored_run_of_a_users_task_resumes_until_the_task_is_edited(bench, own, monkeypatch):
    (own / "puzzle.py").write_text(OWN_TASK)
    command = ("-cd", own, *QUICK, "task._target_=puzzle.Puzzle")
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("dllm_bench.runs.run_plan.task_code_hash", lambda task: None)
        bench.run(*command)
    manifest = json.loads((bench.folder / "run.json").read_text())
    del manifest["task_code"]
    manifest["format_version"] = 1
    (bench.folder / "run.json").write_text(json.dumps(manifest))
    bench.run(*command, "limit=2")
    assert len(bench.log()) == 2
    (own / "puzzle.py").write_text(OWN_TASK.replace("pass", '"""Edited."""'))
    bench.run(*command)
    assert len(bench.folders) == 2
