"""LSP's floor is fitted to a number of passes, once."""

import json

import pytest
from commandline import read_jsonl
from reproducing import reproduce, table

from dllm_bench.errors import DecodeError
from dllm_bench.reproduce.calibration import Calibration, calibrations
from dllm_bench.reproduce.papers import ReproduceOptions


@pytest.fixture
def run_with(bench, tmp_path, no_figures):
    def run(*overrides, passes=22, status=0, **fitted_on):
        methods = {
            "LSP": {"decoder": "lsp"},
            "No floor": {"decoder": "lsp", "decoder.min_margin": 0},
        }
        paper = {
            "title": "Ours",
            "models": {"M": "tiny_masked"},
            "tasks": {"S": {"task": "sudoku"}},
        }
        paper |= {"methods": methods, "columns": ["accuracy"]}
        calibration = {
            "decoder": "lsp",
            "option": "min_margin",
            "between": [0, 16],
            "passes": passes,
        }
        calibration |= {
            "set": {"task": "running_totals", "limit": 6} | fitted_on,
            "note": "It is fitted.",
        }
        (tmp_path / "paper").mkdir(exist_ok=True)
        (tmp_path / "paper/ours.yaml").write_text(
            json.dumps({"table1": paper, "calibration": calibration})
        )
        common = ["paper=ours", "limit=1", "trace_items=0", "model.device=cpu"]
        outcome = reproduce(bench, "-cd", tmp_path, *common, *overrides)
        assert outcome.status == status, outcome.err
        return (bench.root / "tables/ours-table1.md").read_text()

    return run


def floors(root):
    manifests = {path.parent: json.loads(path.read_text()) for path in root.rglob("run.json")}
    return {path: m["config"]["decoder"]["min_margin"] for path, m in manifests.items()}


def test_the_fitted_floor_is_the_closest_tried_and_the_table_says_so(bench, run_with):
    text = run_with()
    misses = {
        floor: abs(sum(s["passes"] for s in read_jsonl(path / "samples.jsonl")) / 6 - 22)
        for path, floor in floors(bench.root / "calibration").items()
    }
    [fitted] = set(floors(bench.root / "runs").values()) - {0}
    assert misses[fitted] == min(misses.values()) < 2.2
    assert f"margin={fitted:g}, which takes" in text
    assert "It is fitted." in text
    run_with("limit=2", "seed=1")
    assert set(floors(bench.root / "runs").values()) == {0, fitted}
    assert len(floors(bench.root / "calibration")) == len(misses)


def test_a_count_that_no_floor_reaches_is_said(run_with):
    assert "No value that was tried comes closer" in run_with(passes=500, limit=1)


def test_without_the_calibrations_data_the_default_runs_and_the_table_says_so(bench, run_with):
    assert "could not be fitted" in run_with(task="gsm8k")
    assert set(floors(bench.root).values()) == {0, 2}
    assert set(table(bench.root, "ours-table1")["status"]) == {"complete"}


def test_lsp_is_calibrated_on_training_questions_at_full_scale_only():
    def of(*overrides):
        return calibrations(options := ReproduceOptions.parse(["paper=lsp", *overrides])), options

    found, options = of("limit=5", "gen_length=32")
    spec = found["lsp"].point(options, 3).resolve()
    assert (found["lsp"].passes, spec.settings.gen_length, spec.task.split) == (68, 128, "train")
    assert (spec.names["model"], spec.decoder.min_margin) == ("llada_8b_instruct", 3)
    assert of("scale=tiny")[0] == of("decoder.min_margin=1")[0] == {}


def test_a_calibration_that_fails_to_decode_does_not_fall_back(bench, run_with, monkeypatch):
    def fail(*_):
        raise DecodeError("Out of memory.")

    monkeypatch.setattr(Calibration, "fit", fail)
    assert "give decoder.min_margin= a value" in run_with(status=1).replace("\\", "")
    assert set(floors(bench.root).values()) == {0}
