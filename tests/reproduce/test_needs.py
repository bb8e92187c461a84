"""A dry run on a login node, and a paper that needs no GPU."""

import json

import pytest
from reproducing import reproduce, table

from dllm_bench.errors import DataError
from dllm_bench.models.sources.hub_sizes import HubRepo
from dllm_bench.runs.plan import Planner


@pytest.fixture
def login_node(monkeypatch, no_gpu):
    def no_data(planner, spec):
        raise DataError("It is not cached.")

    monkeypatch.delenv("GEMINI_API_KEY", raising=False)
    monkeypatch.setattr(Planner, "selection", no_data)


def line_of(subject, outcome):
    needs = outcome.out.partition("Needs")[2]
    return next(line for line in needs.splitlines() if line.startswith(subject))


def test_with_no_gpu_and_no_hub_every_need_is_listed(bench, login_node):
    outcome = reproduce(bench, "task=gsm8k,gpqa,writingprompts", "--dry-run")
    assert (outcome.status, "SCALE=tiny" in outcome.err, bench.root.exists()) == (1, True, False)
    weights = {"llada_8b": 16.0, "llada_1_5": 16.0, "dream": 15.2, "diffusion": 51.0}
    for model, size in weights.items():
        line = line_of(f"model: {model}", outcome)
        assert f"{size} GB to download" in line
        assert f"{size / 0.8:.1f} GB of GPU memory" in line
    assert "hf auth login" in line_of("data: gpqa", outcome)
    assert "GEMINI_API_KEY, which is not set" in line_of("judge", outcome)
    assert "deepmind/aqua_rat" in outcome.out
    assert outcome.out.count("It is not cached.") == 3  # the checks go on after the first failure


def test_the_hub_gives_the_sizes_and_the_gates(bench, login_node, monkeypatch):
    def ask(source, revision, kind):
        return HubRepo(7 * 10**9, True, False) if kind == "model" else HubRepo(3 * 10**8, False)

    monkeypatch.setattr("dllm_bench.reproduce.needs.download_size", ask)
    outcome = reproduce(bench, "paper=oba", "task=gsm8k", "--dry-run")
    assert "7.0 GB to download; gated: accept" in line_of("model", outcome)
    assert "7.3 GB in HF_HOME" in line_of("disk", outcome)


def write_paper(folder, *models):
    paper = {"title": "Ours", "models": {name: name for name in models}, "columns": ["accuracy"]}
    paper |= {"tasks": {"S": {"task": "sudoku"}}, "methods": {"V": {"decoder": "vanilla"}}}
    (folder / "paper").mkdir()
    (folder / "paper/ours.yaml").write_text(json.dumps({"table1": paper}))
    return ["-cd", folder, "paper=ours", "limit=1", "gen_length=4", "trace_items=0"]


@pytest.mark.parametrize(("scale", "name"), [("full", "ours-table1"), ("tiny", "ours-table1-tiny")])
def test_a_paper_on_a_built_in_model_needs_no_gpu(bench, tmp_path, no_gpu, no_figures, scale, name):
    outcome = reproduce(bench, *write_paper(tmp_path, "tiny_masked"), f"scale={scale}")
    assert (outcome.status, table(bench.root, name)["status"].tolist()) == (0, ["complete"])


def test_a_large_model_beside_it_costs_only_its_own_cells(bench, tmp_path, no_gpu, no_figures):
    command = write_paper(tmp_path, "tiny_masked", "llada_1_5")
    assert reproduce(bench, *command).status == 1
    assert table(bench.root, "ours-table1")["status"].tolist() == ["complete", "failed"]
    assert "`tiny: {models:" in reproduce(bench, *command, "scale=tiny").err
