"""What `reproduce` checks before any long work."""

import json
import shutil
from types import SimpleNamespace

import pytest
from checkpoints import write_checkpoint
from reproducing import LSP, reproduce, table

from dllm_bench.errors import DataError
from dllm_bench.metrics.tables.grid import read_grid
from dllm_bench.models.families.gemma_reader import GemmaReader
from dllm_bench.models.sources.checkpoint import BUILTIN_FOLDER
from dllm_bench.reproduce import preflight
from dllm_bench.runs.workers import Workers
from dllm_bench.tasks.sudoku import Sudoku


def test_with_no_gpu_the_plan_is_printed_and_the_full_scale_refused(bench, no_gpu):
    outcome = reproduce(bench, "paper=eb_decode", "task.allow_unsandboxed=true")
    assert (outcome.status, bench.root.exists()) == (1, False)
    assert "SCALE=tiny" in outcome.err
    assert sum("tps " in line for line in outcome.out.splitlines()) == 68


def test_a_dry_run_checks_and_writes_nothing(bench):
    outcome = reproduce(bench, *LSP, "--dry-run")
    assert (outcome.status, bench.root.exists()) == (0, False)
    subjects = ("devices", "data: sudoku", "memory", "disk", "2 cells")
    assert all(each in outcome.out for each in subjects)


def test_every_lacking_data_set_and_the_judges_key_are_named_at_once(bench, monkeypatch):
    monkeypatch.delenv("GEMINI_API_KEY", raising=False)
    outcome = reproduce(bench, "paper=lsp", "task=gsm8k,writingprompts", "model.device=cpu")
    assert (outcome.status, outcome.out.count("FAILED"), bench.root.exists()) == (1, 2, False)
    assert "GEMINI_API_KEY" in outcome.out


@pytest.mark.parametrize(
    ("target", "field", "message"),
    [("shutil.disk_usage", "free", "Disk"), ("psutil.virtual_memory", "available", "Memory: tiny")],
)
def test_too_little_room_stops_it_before_any_work(bench, monkeypatch, target, field, message):
    monkeypatch.setattr(target, lambda *_: type("Room", (), {field: 1000}))
    outcome = reproduce(bench, *LSP)
    assert (outcome.status, message in outcome.err, bench.root.exists()) == (1, True, False)


@pytest.mark.parametrize(
    ("names", "free", "status", "shown"),
    [
        ("AAAA", [8e10] * 4, 0, "4 × A"),
        ("AABB", [8e10] * 4, 1, "or give workers=4"),
        ("AAAA", [8e10, 8e10, 1e3, 8e10], 1, "has 0 MB free"),
    ],
)
def test_the_checks_on_a_box_of_four_gpus(bench, monkeypatch, names, free, status, shown):
    monkeypatch.setattr(Workers, "gpus", lambda self: 4)
    monkeypatch.setattr(preflight, "free_on_gpus", lambda: free)
    for name, reply in {
        "is_available": lambda: True,
        "device_count": lambda: 4,
        "is_bf16_supported": lambda **_: True,
        "get_device_name": lambda device: names[device if isinstance(device, int) else 0],
        "get_device_properties": lambda device: SimpleNamespace(total_memory=8e10),
    }.items():
        monkeypatch.setattr(f"torch.cuda.{name}", reply)
    outcome = reproduce(bench, *LSP, "model.device=auto", "--dry-run")
    assert (outcome.status, shown in outcome.out) == (status, True), outcome.out


def test_no_sandbox_stops_it_before_any_work(bench, monkeypatch):
    for module in ("dllm_bench.graders.sandbox", preflight.__name__):
        monkeypatch.setattr(f"{module}.isolation_fault", lambda: "bwrap is not installed")
    outcome = reproduce(bench, "paper=lsp", "task=mbpp", "model.device=cpu")
    assert (outcome.status, "apt-get install bubblewrap" in outcome.err) == (1, True)


def test_what_is_missing_costs_only_its_own_cells(bench, tmp_path, monkeypatch, no_figures, no_gpu):
    monkeypatch.delenv("GEMINI_API_KEY", raising=False)
    (prompts := tmp_path / "prompts.csv").write_text("prompt\nA door opens.\n")
    stories = {"task": "writingprompts", "score": "coherence", "set": {"task.data": str(prompts)}}
    tasks = {"Sudoku": {"task": "sudoku"}, "Gated": {"task": "gsm8k"}, "Stories": stories}
    paper = {
        "title": "Ours",
        "models": {"Small": "tiny_masked", "Large": "tiny_gemma"},
        "tasks": tasks,
    }
    paper |= {"methods": {"V": {"decoder": "vanilla"}}, "columns": ["accuracy"]}
    (tmp_path / "paper").mkdir()
    (tmp_path / "paper/ours.yaml").write_text(json.dumps({"table1": paper}))
    parameters = GemmaReader.parameters
    monkeypatch.setattr(GemmaReader, "parameters", lambda self: parameters(self) * 10**8)
    command = ["-cd", tmp_path, "paper=ours", "limit=1", "gen_length=16", "model.device=cpu"]
    outcome = reproduce(bench, *command, "trace_items=0")
    assert (outcome.status, "The failed checks cost 4 cells" in outcome.err) == (1, True)
    rows = table(bench.root, "ours-table1").set_index(["model", "task"])
    assert rows["status"]["Small"].tolist() == ["complete", "failed", "ungraded"]
    assert "task.data" in rows["failure"]["Small", "Gated"]
    assert "GB" in rows["failure"]["Large", "Sudoku"]
    text = (bench.root / "tables/ours-table1.md").read_text().replace("\\", "")
    assert all(cure in text for cure in ("task.data", "GEMINI_API_KEY", "dllm-bench regrade"))


def test_a_cell_that_can_no_longer_run_keeps_its_results(bench, stored, monkeypatch, no_figures):
    def gone(*_):
        raise DataError("The data has moved.")

    monkeypatch.setattr(Sudoku, "select", gone)
    assert reproduce(bench, *LSP, "task=sudoku,countdown", "limit=1").status == 1
    assert table(stored).groupby("task")["n"].max().to_dict() == {"Countdown": 1, "Sudoku": 6}


def test_a_local_copy_of_the_papers_model_is_no_substitute(bench, tmp_path, no_figures):
    copy = shutil.copytree(BUILTIN_FOLDER / "tiny_masked", tmp_path / "copy")
    other = write_checkpoint(tmp_path / "other", "llada")
    for source, is_substituted in ((copy, False), (other, True)):
        command = [*LSP, "decoder=vanilla", "limit=1", f"sources.tiny_masked={source}"]
        assert reproduce(bench, *command).status == 0
        [cell] = read_grid(bench.root / "lsp-table1-tiny.grid.json").cells
        assert ("substituted_model" in cell.departures) == is_substituted
