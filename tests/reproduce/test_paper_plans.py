"""From a paper's file and the command line to the cells that are to be run."""

import json
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from reproducing import reproduce

from dllm_bench.config.groups import names_in
from dllm_bench.reproduce.cells import plan_tables
from dllm_bench.reproduce.papers import ReproduceOptions


def planned(*overrides):
    return [
        each
        for table in plan_tables(ReproduceOptions.parse(list(overrides)))
        for each in table.cells
    ]


@pytest.mark.parametrize(
    ("paper", "file", "cells"), [("eb_decode", "eb-decode-table1", 68), ("lsp", "lsp-table1", 48)]
)
def test_the_full_plan_has_every_published_cell(shared, paper, file, cells):
    published = pd.read_csv(shared / "published" / f"{file}.csv", index_col=[2, 0, 1])
    ours = {each.cell.key: each.cell.published for each in planned(f"paper={paper}", "table=1")}
    assert len(published) == cells
    assert {k: v for k, v in ours.items() if "Writing" not in k[1]} == published.to_dict("index")


def test_obas_published_means(shared):
    tables = ReproduceOptions.parse(["paper=oba", "table=all"]).tables()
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
        [speed] = each.speed
        for accuracy in each.accuracy:
            ours, timed = accuracy.settings, speed.settings
            assert ours.batch_size > 1 == timed.batch_size
            assert (ours.stop_at_eos, ours.items_seed, timed.items_seed) == (True, 0, 0)
            assert timed.stop_at_eos == (speed.names["protocol"] not in ("eb_decode", "lsp"))
            assert timed.limit == 64 or scale == "tiny"
        assert len(each.accuracy) == (3 if "gemma" in each.speed[0].names["model"] else 1)


def test_table_1_comes_with_the_ablations_that_claims_read_unless_a_table_is_named():
    def tables(*overrides):
        return plan_tables(ReproduceOptions.parse(["paper=lsp", "task=gsm8k", *overrides]))

    main, ablations = tables()
    methods = {each.cell.method for each in ablations.cells}
    assert (main.is_for_claims, ablations.is_for_claims) == (False, True)
    assert {"Full", "LSP", "No snapping"} <= methods and "No cache" not in methods
    assert [table.name for table in tables("table=table1")] == ["lsp-table1"]


def test_what_moves_a_cell_off_the_paper():
    common = ["paper=eb_decode", "model=llada_1_5", "task=gsm8k", "decoder=fast_dllm,eb_decode"]
    common += ["table=table1"]

    def reasons(*overrides):
        return {each.cell.method: each.cell.unlike for each in planned(*common, *overrides)}

    same = ["gen_length=512", "decoder.threshold=0.9", "batch_size=4", "model.dtype=bfloat16"]
    assert not any(reasons(*same, "sources.dream_7b_instruct=elsewhere").values())
    assert reasons("decoder.threshold=0.8")["Vanilla"] == []
    assert reasons("decoder.threshold=0.8")["LBS"] == ["decoder.threshold is not the paper's"]
    assert reasons("decoder.tokens_per_step=2")["LBS"]  # through its baseline
    assert all(reasons("protocol=lsp").values())
    assert [each for each, why in reasons("routers=small").items() if why] == ["LBS", "LBS+LPS"]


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
        ("paper=lsp gpus=8", "--dry-run forecasts"),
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
        ({"published": {"T": {"b": [[1]]}}}, "T, b, which is not a cell"),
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


def test_make_passes_its_variables_on():
    variables = ["SCALE=tiny", "PAPER=oba", "DRY_RUN=1", "limit=4", "sources.llada_1_5=/a b"]
    command = ["make", "-n", "-o", "setup", "reproduce-table1", *variables]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    expected = "reproduce scale=tiny paper=oba --dry-run 'limit=4' 'sources.llada_1_5=/a b'"
    assert expected in " ".join(done.stdout.split())
