"""`reproduce`, from its plan to its verdicts."""

import json
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from commandline import read_jsonl, write_jsonl
from scripted import use_in_runs

from dllm_bench.cli import main
from dllm_bench.config.groups import names_in
from dllm_bench.decoders.lsp import Lsp
from dllm_bench.errors import DataError
from dllm_bench.report.grid import SUFFIX, read_grid
from dllm_bench.reproduce import pipeline, preflight
from dllm_bench.reproduce.cells import plan_tables
from dllm_bench.reproduce.papers import Request
from dllm_bench.workers.choice import Workers

LSP = ["paper=lsp", "scale=tiny", "table=table1", "task=sudoku", "model.device=cpu"]
SMALL_ROUTERS = [f"routers.{each}_prompts=10" for each in ("lbs", "lps")]
SMALL_ROUTERS += [f"routers.{each}_epochs=1" for each in ("lbs", "lps", "filter")]


def planned(*overrides):
    return [each for table in plan_tables(Request.parse(list(overrides))) for each in table.cells]


def reproduce(bench, *overrides):
    return bench.call("reproduce", f"output_dir={bench.root}", *overrides)


def table(root, name="lsp-table1-tiny"):
    return pd.read_csv(root / "tables" / f"{name}.csv")


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr("dllm_bench.report.writing.write_figures", lambda *_: [])


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(Workers, "gpus", lambda self: 0)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    root = tmp_path_factory.mktemp("finished")
    assert main(["reproduce", *LSP, "limit=6", "speed_items=3", f"output_dir={root}"]) == 0
    return root


@pytest.fixture
def stored(finished, bench):
    return shutil.copytree(finished, bench.root)


@pytest.mark.parametrize(
    ("paper", "file", "cells"), [("eb_decode", "eb-decode-table1", 68), ("lsp", "lsp-table1", 48)]
)
def test_the_full_plan_has_every_published_cell(shared, paper, file, cells):
    published = pd.read_csv(shared / "published" / f"{file}.csv", index_col=[2, 0, 1])
    ours = {each.cell.key: each.cell.published for each in planned(f"paper={paper}")}
    assert len(published) == cells
    assert {k: v for k, v in ours.items() if "Writing" not in k[1]} == published.to_dict("index")


def test_obas_published_means(shared):
    tables = Request.parse(["paper=oba", "table=all"]).tables()
    ours = [
        t.published_for("DiffusionGemma", "Mean", m) for t in tables.values() for m in t.methods
    ]
    for row in pd.read_csv(shared / "published" / "oba-averages.csv").to_dict("records"):
        row |= {"speedup": 1 + row["tps_change_percent"] / 100, "alpha_fit": row["alpha"]}
        theirs = {key: row[key] for key in tables["oba-table1"].columns if pd.notna(row[key])}
        assert any(each == pytest.approx(theirs) for each in ours), row["method"]


@pytest.mark.parametrize("scale", ["full", "tiny"])
def test_each_cell_has_two_speeds_on_the_same_items(scale):
    for each in planned(f"paper={','.join(names_in('paper'))}", "table=all", f"scale={scale}"):
        for accuracy, speed in zip(each.accuracy, each.speed, strict=True):
            ours, timed = accuracy.settings, speed.settings
            assert ours.batch_size > 1 == timed.batch_size
            assert (ours.stop_at_eos, ours.items_seed, timed.items_seed) == (True, 0, 0)
            assert timed.stop_at_eos == (speed.names["protocol"] in ("oba", "tiny"))
            assert timed.limit == 64 or scale == "tiny"
        assert len(each.speed) == (3 if "gemma" in each.speed[0].names["model"] else 1)


def test_what_moves_a_cell_off_the_paper():
    common = ["paper=eb_decode", "model=llada_1_5", "task=gsm8k", "decoder=fast_dllm,eb_decode"]

    def reasons(*overrides):
        return {each.cell.method: each.cell.unlike for each in planned(*common, *overrides)}

    same = ["gen_length=512", "decoder.threshold=0.9", "batch_size=4", "model.dtype=bfloat16"]
    assert not any(reasons(*same, "sources.dream_7b_instruct=elsewhere").values())
    assert reasons("decoder.threshold=0.8")["Vanilla"] == []
    assert reasons("decoder.threshold=0.8")["LBS"] == ["decoder.threshold is not the paper's"]
    assert reasons("decoder.tokens_per_step=2")["LBS"]  # through its baseline
    assert all(reasons("protocol=lsp").values())
    assert [each for each, why in reasons("routers=small").items() if why] == ["LBS", "LBS+LPS"]


def test_with_no_gpu_the_plan_is_printed_and_the_full_scale_refused(bench, no_gpu):
    outcome = reproduce(bench, "paper=eb_decode", "task.allow_unsandboxed=true")
    assert (outcome.status, bench.root.exists()) == (1, False)
    assert "SCALE=tiny" in outcome.err
    assert sum("tps " in line for line in outcome.out.splitlines()) == 68


def test_a_dry_run_checks_and_writes_nothing(bench):
    outcome = reproduce(bench, *LSP, "--dry-run")
    assert (outcome.status, bench.root.exists()) == (0, False)
    subjects = ("devices", "sandbox", "judge", "data: sudoku", "memory", "disk", "2 cells")
    assert all(each in outcome.out for each in subjects)


def test_every_lacking_data_set_and_the_judges_key_are_named_at_once(bench, monkeypatch):
    monkeypatch.delenv("GEMINI_API_KEY", raising=False)
    outcome = reproduce(bench, "paper=lsp", "task=gsm8k,writingprompts", "model.device=cpu")
    assert (outcome.status, outcome.out.count("FAILED"), bench.root.exists()) == (1, 2, False)
    assert "GEMINI_API_KEY" in outcome.out


@pytest.mark.parametrize(
    ("target", "field", "message"),
    [("shutil.disk_usage", "free", "Disk"), ("psutil.virtual_memory", "available", "Memory")],
)
def test_too_little_room_stops_it_before_any_work(bench, monkeypatch, target, field, message):
    monkeypatch.setattr(target, lambda *_: type("Room", (), {field: 1000}))
    outcome = reproduce(bench, *LSP)
    assert (outcome.status, message in outcome.err, bench.root.exists()) == (1, True, False)


@pytest.mark.parametrize(
    ("names", "free", "status", "shown"),
    [
        ("AAAA", [8e10] * 4, 0, "4 × A; every prompt fits"),
        ("AABB", [8e10] * 4, 0, "Unlike GPUs give no TPS"),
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


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("paper=ebdecode", "Did you mean eb_decode"),
        ("scale=small", "'full' or 'tiny'"),
        ("scal=tiny", "Did you mean scale"),
        ("table=ablation", "Did you mean ablations"),
        ("paper=oba task=sudoku", "in these tables"),
        ("model=llada_1_5 task=mmlu", "No cell"),
        ("paper=lsp add=oba", "fits no model"),
        ("paper=lsp limit=1,2", "takes one value"),
        ("paper=lsp baseline=lsp", "fixes baseline"),
        ("paper=lsp seed=-1", "seed=-1"),
        ("paper=lsp decoder.treshold=1", "decoder.treshold"),
    ],
)
def test_bad_input(bench, overrides, message):
    outcome = reproduce(bench, *overrides.split())
    assert (outcome.status, message in outcome.err) == (2, True), outcome.err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"published": {"T": {"b": [[1]]}}}, "T, b, which is no cell"),
        ({"published": {"T": {"B": [[1, 2]]}}}, "a value for each model and column"),
        ({"tasks": {"T": {"task": "gsm8k", "item": 3}}}, "tasks.T.item is not a known key"),
        ({"methods": {"B": {}}}, "needs a decoder"),
    ],
)
def test_a_faulty_table_of_the_users(bench, tmp_path, change, message):
    paper = {"title": "Ours", "models": {"M": "tiny_masked"}, "tasks": {"T": {"task": "sudoku"}}}
    paper |= {"methods": {"B": {"decoder": "vanilla"}}, "columns": ["accuracy"]}
    (tmp_path / "paper").mkdir()
    (tmp_path / "paper/ours.yaml").write_text(json.dumps({"table1": paper | change}))
    outcome = reproduce(bench, "-cd", tmp_path, "paper=ours")
    assert (outcome.status, message in outcome.err) == (2, True), outcome.err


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
    assert (rows["status"].tolist(), rows["accuracy"].isna().tolist()) == (
        ["complete", "failed"],
        [False, True],
    )
    assert reproduce(bench, *LSP, "limit=2").status == 0


def test_routers_that_fail_to_train_cost_only_their_cells(bench, monkeypatch, no_figures):
    def unreachable(*_):
        raise DataError("The hub is down.")

    monkeypatch.setattr(pipeline, "train_routers", unreachable)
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
    assert rows.loc["S", ["n", "seeds", "answers_compared"]].tolist() == [3, 2, 6]
    for column in ("accuracy", "tpf"):
        assert rows[column]["Mean"] == pytest.approx(rows[column][["S", "C"]].mean())


@pytest.fixture
def judged(bench, stored, no_figures):
    """Passes the tiny table off as a paper's, timed on a GPU at exactly twice the speed."""
    file = stored / f"lsp-table1-tiny{SUFFIX}"
    grid = read_grid(file)
    for cell, seconds in zip(grid.cells, (2.0, 1.0), strict=True):
        run = stored / cell.speed_runs[0]
        timed = {"answer_tokens": 10, "seconds": seconds}
        write_jsonl(run / "samples.jsonl", [s | timed for s in read_jsonl(run / "samples.jsonl")])
        manifest = json.loads((run / "run.json").read_text())
        manifest["identity"]["conditions"]["device_type"] = "cuda"
        (run / "run.json").write_text(json.dumps(manifest))
        verdicts = stored / cell.accuracy_runs[0] / "verdicts.jsonl"
        write_jsonl(verdicts, [each | {"correct": True} for each in read_jsonl(verdicts)])

    def verdicts_on(accuracy, speedup, **changes):
        changes |= {"unlike": [], "published": {"accuracy": accuracy, "speedup": speedup}}
        cells = [each.model_copy(update=changes) for each in grid.cells]
        grid.model_copy(update={"cells": cells, "is_tiny": False}).save(stored)
        assert bench.call("report", stored).status == 0
        return table(stored).loc[1, ["accuracy_verdict", "speedup_verdict"]].tolist()

    return verdicts_on


def test_verdicts(judged, stored):
    # Six of six right gives [61.0, 100], and the speed-up's interval is [2, 2].
    assert judged(61.1, 2.49, items=6) == ["consistent", "consistent"]
    assert judged(60.9, 1.67) == ["differs", "consistent"]
    assert judged(100, 2.51) == ["consistent", "differs"]
    assert "paper 2.51: differs" in (stored / "tables/lsp-table1-tiny.md").read_text()
    assert judged(100, 2, items=1319) == ["not comparable"] * 2
    assert judged(100, 2, unlike_accuracy="our rubric") == ["not comparable", "consistent"]


def test_an_incomplete_cell_is_marked_and_gets_no_verdict(judged, stored):
    [samples] = stored.glob("runs/accuracy/*-lsp-*/samples.jsonl")
    write_jsonl(samples, read_jsonl(samples)[:-1])
    assert judged(100, 2) == ["not comparable"] * 2
    assert (
        "]†<br>paper 100: not comparable (1)" in (stored / "tables/lsp-table1-tiny.md").read_text()
    )


@pytest.mark.parametrize("content", ["{", '{"format_version": 2}', '{"format_version": 1}'])
def test_a_damaged_grid_is_named_and_its_runs_are_still_reported(
    bench, stored, content, no_figures
):
    (stored / f"lsp-table1-tiny{SUFFIX}").write_text(content)
    outcome = bench.call("report", stored)
    assert (outcome.status, f"lsp-table1-tiny{SUFFIX}" in outcome.err) == (1, True)
    assert len(table(stored, "sweep")) == 2


def test_make_passes_its_variables_on():
    variables = ["SCALE=tiny", "PAPER=oba", "DRY_RUN=1", "limit=4", "sources.llada_1_5=/a b"]
    command = ["make", "-n", "-o", "setup", "reproduce-table1", *variables]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    expected = "reproduce scale=tiny paper=oba --dry-run 'limit=4' 'sources.llada_1_5=/a b'"
    assert expected in " ".join(done.stdout.split())
