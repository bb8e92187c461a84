"""`reproduce` runs, resumes and extends a table, whatever fails on the way."""

import json

import pandas as pd
import pytest
from reproducing import LSP, SMALL_ROUTERS, reproduce, table
from scripted import use_in_runs

from dllm_bench.decoders.lsp import Lsp
from dllm_bench.errors import DataError
from dllm_bench.metrics.tables.grid import SUFFIX
from dllm_bench.reproduce.routers import Training


def test_a_tiny_table_is_marked_and_says_which_speed_is_which(finished):
    rows = table(finished)
    assert rows[["n", "speed_n", "answers_changed"]].to_numpy().tolist() == [[6, 3, 0]] * 2
    assert rows["accuracy_verdict"].isna().all()
    assert (rows["accuracy_low"] < rows["accuracy"]).all()
    assert rows["speedup_low"][1] < rows["speedup"][1] < rows["speedup_high"][1]
    text = (finished / "tables/lsp-table1-tiny.md").read_text()
    assert all(each in text for each in ("no reproduction", "up to 3 items", "McNemar", "tiny"))


def test_a_second_call_decodes_nothing(bench, stored, monkeypatch, tiny, no_figures):
    loads, before = use_in_runs(monkeypatch, tiny), table(stored)
    assert reproduce(bench, *LSP, "limit=6", "speed_items=3").status == 0
    assert loads == []
    pd.testing.assert_frame_equal(table(stored), before)


def test_a_later_command_adds_cells_and_keeps_the_others(bench, stored, no_figures):
    assert reproduce(bench, *LSP, "task=countdown", "limit=2", "add=fast_dllm").status == 0
    assert table(stored).groupby("task")["method"].agg(list).to_dict() == {
        "Countdown": ["Full", "LSP", "fast_dllm"],
        "Sudoku": ["Full", "LSP"],
    }


def test_cells_of_unlike_commands_are_not_compared(bench, stored, no_figures):
    assert reproduce(bench, *LSP, "decoder=vanilla", "limit=2", "gen_length=48").status == 0
    assert table(stored).loc[1, ["speedup", "accuracy_change"]].isna().all()


def test_a_failing_cell_stops_no_other(bench, monkeypatch, no_figures):
    with monkeypatch.context() as broken:
        broken.setattr(Lsp, "stable_length", lambda *_: 1 / 0)
        outcome = reproduce(bench, *LSP, "limit=2")
    assert (outcome.status, "1 cells failed" in outcome.err) == (1, True)
    rows = table(bench.root)
    assert rows["status"].tolist() == ["complete", "failed"]
    assert rows["accuracy"][1] == 0  # an item that the decoder failed counts as wrong
    assert reproduce(bench, *LSP, "limit=2").status == 0


def test_routers_that_fail_to_train_cost_only_their_cells(bench, monkeypatch, no_figures):
    def unreachable(*_):
        raise DataError("The hub is down.")

    monkeypatch.setattr(Training, "advance", unreachable)
    overrides = ["paper=eb_decode", "decoder=fast_dllm,learn2pd", "limit=1", *SMALL_ROUTERS]
    assert reproduce(bench, *LSP, *overrides).status == 1
    rows = table(bench.root, "eb_decode-table1-tiny")
    assert rows["status"].tolist() == ["complete", "complete", "failed"]
    assert "The hub is down." in rows["failure"][2]


def test_the_full_config_runs_on_substituted_models(bench, shared, no_gpu, no_figures):
    sources = {"llada_8b_instruct": "llada", "llada_1_5": "llada", "dream_7b_instruct": "dream"}
    overrides = [f"sources.{name}={shared}/reference/{each}" for name, each in sources.items()]
    overrides += [f"data_root={shared}/data", f"routers.data={shared}/data/gsm8k", *SMALL_ROUTERS]
    overrides += ["paper=eb_decode", "gen_length=4", "limit=1", "trace_items=0", "workers=1"]
    overrides += ["table=table1"]
    outcome = reproduce(bench, *overrides, "task.allow_unsandboxed=true")
    assert outcome.status == 0, outcome.err
    rows = table(bench.root, "eb_decode-table1")
    assert (len(rows), set(rows["status"])) == (68, {"complete"})
    assert set(rows["accuracy_verdict"]) == {"not comparable"}
    assert set(rows["speedup_verdict"].dropna()) == {"not comparable"}
    assert rows["accuracy_reason"].str.contains("the model is substituted").all()
    assert len(list(bench.root.glob("routers/*/*.safetensors"))) == 6  # for two checkpoints
    assert not (bench.root.parent / "cache/dllm-bench/routers").exists()


def test_seeds_are_pooled_and_tasks_weigh_equally(bench, tmp_path, no_figures):
    (tmp_path / "paper").mkdir()
    paper = {
        "title": "Ours",
        "models": {"M": "tiny_masked"},
        "tasks": {"S": {"task": "sudoku"}, "C": {"task": "countdown"}},
        "methods": {"A": {"decoder": "fast_dllm", "decoder.temperature": 1}},
        "columns": ["accuracy", "tpf"],
        "seeds": [0, 1],
        "mean": True,
    }
    (tmp_path / "paper/ours.yaml").write_text(json.dumps({"table1": paper}))
    overrides = ["paper=ours", "limit=3", "trace_items=0", "model.device=cpu"]
    assert reproduce(bench, "-cd", tmp_path, *overrides).status == 0
    rows = table(bench.root, "ours-table1").set_index("task")
    assert rows.loc["S", ["n", "seeds", "answers_compared"]].tolist() == [3, 2, 3]
    assert rows["accuracy"]["Mean"] == pytest.approx(rows["accuracy"][["S", "C"]].mean())
    assert rows["tpf"]["Mean"] == pytest.approx(rows["tpf"][["S", "C"]].prod() ** 0.5)


@pytest.mark.parametrize("content", ["{", '{"format_version": 99}', '{"format_version": 1}'])
def test_a_damaged_grid_is_named_and_its_runs_are_still_reported(
    bench, stored, content, no_figures
):
    (stored / f"lsp-table1-tiny{SUFFIX}").write_text(content)
    outcome = bench.call("report", stored)
    assert (outcome.status, f"lsp-table1-tiny{SUFFIX}" in outcome.err) == (1, True)
    assert len(table(stored, "sweep")) == 4  # each decoder, batched and timed
