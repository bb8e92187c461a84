"""`baseline_model=` compares a model's runs with another model's baseline, on the same items."""

import pandas as pd
import pytest
from made_up_runs import write_sweep_run

from dllm_bench import BenchError
from dllm_bench.commands.fetch import downloads_for
from dllm_bench.commands.launching import jobs_of
from dllm_bench.config.sweep import resolve_runs
from dllm_bench.errors import CheckpointError
from dllm_bench.metrics.likeness import OTHER_MODEL, Aspect, why_unlike
from dllm_bench.metrics.run_data import RunData
from dllm_bench.runs.pool import ModelHost
from dllm_bench.store.folder import RunFolder

RUN = ("task=sudoku", "gen_length=16", "limit=3", "baseline_model=tiny_llada2")
PAPER = """
table1:
  title: Mine
  baseline_model: tiny_llada2
  models: {Tiny: tiny_masked}
  tasks: {Sudoku: {task: sudoku}}
  methods: {Other: {decoder: token_editing}, Fast: {decoder: fast_dllm}}
  set: {gen_length: 16}
  columns: [accuracy, tps]
"""


def rows_by_model(bench):
    return {row["model"]: row for row in bench.summary().to_dict("records")}


def test_two_models_take_turns_and_the_report_finds_them_again(bench, no_figures):
    outcome = bench.run(*RUN)
    assert "seconds an answer" in outcome.out
    assert "each model's own tokens" in outcome.out
    rows = rows_by_model(bench)
    ours, theirs = rows["tiny_masked"], rows["tiny_llada2"]
    assert (ours["baseline"], ours["side_by_side"], ours["paired_timed_n"]) == (
        theirs["run"],
        True,
        3,
    )
    ratio = theirs["seconds_per_answer"] / ours["seconds_per_answer"]
    assert ours["latency_ratio"] == pytest.approx(ratio, rel=1e-3)
    assert ours["latency_ratio_low"] < ratio < ours["latency_ratio_high"]
    assert pd.isna(ours["alpha"])

    assert "Loading" not in bench.run(*RUN).err
    assert bench.call("report", bench.root).status == 0
    table = pd.read_csv(bench.root / "tables/sweep.csv")
    assert list(table["method"]) == ["token_editing on tiny_llada2", "fast_dllm"]
    assert table["latency_ratio"][1] == pytest.approx(ratio, rel=1e-3)
    page = (bench.root / "tables/sweep.md").read_text()
    assert page.index("Seconds an answer") < page.index("Latency ratio") < page.index("TPS")


def test_models_that_do_not_fit_together_are_marked_and_later_timed_in_turn(bench, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("dllm_bench.runs.pool.share_of_memory", lambda loaders: 0.5 * len(loaders))
        assert "‡" in bench.run(*RUN, "limit=1").out
    assert not rows_by_model(bench)["tiny_masked"]["side_by_side"]
    assert "‡" not in bench.run(*RUN, "limit=1").out


def test_a_worker_that_cannot_load_both_models_times_them_apart(bench, monkeypatch):
    load = ModelHost._loaded

    def load_one(host, loader, needed):
        if host.models:
            raise CheckpointError("Out of memory.")
        return load(host, loader, needed)

    monkeypatch.setattr(ModelHost, "_loaded", load_one)
    assert "‡" in bench.run(*RUN, "limit=1").out
    assert [row["status"] for row in rows_by_model(bench).values()] == ["complete"] * 2


def test_one_baseline_takes_turns_with_two_models(bench):
    bench.run("-m", "model=tiny_masked,tiny_gemma,tiny_llada2", *RUN, "gen_length=32", "limit=1")
    assert list(bench.summary()["side_by_side"]) == [True] * 3


def test_a_papers_first_method_runs_on_its_baseline_model(bench, tmp_path, no_figures):
    (tmp_path / "paper").mkdir()
    (tmp_path / "paper/mine.yaml").write_text(PAPER)
    arguments = ["paper=mine", "scale=tiny", "limit=2", "trace_items=0", "model.device=cpu"]
    outcome = bench.call("reproduce", "-cd", tmp_path, *arguments, f"output_dir={bench.root}")
    assert outcome.status == 0, outcome.err
    assert "fits in one worker beside tiny_llada2" in outcome.out
    assert "Seconds an answer" in outcome.out
    other, fast = pd.read_csv(bench.root / "tables/mine-table1-tiny.csv").to_dict("records")
    assert (other["model_name"], fast["side_by_side"]) == ("tiny_llada2", True)
    ratio = other["seconds_per_answer"] / fast["seconds_per_answer"]
    assert fast["latency_ratio"] == pytest.approx(ratio)


def test_a_frontier_against_another_model(bench, monkeypatch, no_figures):
    monkeypatch.setattr("dllm_bench.report.frontier.writing.write_frontier_figures", lambda *_: [])
    sweep = ["decoder.threshold=0.7,0.9", "refine=0", "trace_items=0", "model.device=cpu"]
    outcome = bench.call("frontier", *RUN, *sweep, f"output_dir={bench.root}")
    assert outcome.status == 0, outcome.err
    [row] = pd.read_csv(bench.root / "frontier.csv").to_dict("records")
    assert (row["model"], row["baseline"]) == ("tiny_masked", "token_editing on tiny_llada2")
    assert (row["source"], row["side_by_side"]) == ("builtin:tiny_masked", True)
    assert row["latency_ratio_low"] < row["latency_ratio"] < row["latency_ratio_high"]


def test_the_peer_gets_the_prompts_and_length_of_the_run():
    overrides = ["model=llada_8b_instruct", "task=gsm8k", "baseline_model=peer", "protocol=lsp"]
    overrides += ["model.source=/mine", "model.dtype=float16", "decoder.temperature=0.5"]
    run, peer = resolve_runs(overrides)
    assert (peer.names["model"], peer.names["decoder"]) == (
        "llama_3_1_8b_instruct",
        "autoregressive",
    )
    assert (peer.task, peer.settings.gen_length) == (run.task, run.settings.gen_length)
    assert (peer.model.dtype, peer.decoder.temperature) == ("float16", 0.5)
    assert peer.model.source != "/mine"
    assert jobs_of([run, peer]) == [[run, peer]]


@pytest.mark.parametrize("command", ["run", "frontier"])
def test_fetch_knows_both_models(command):
    names = {name for name, _ in downloads_for([command, *RUN], "config")}
    assert {"model builtin:tiny_masked", "model builtin:tiny_llada2"} <= names


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["baseline_model=tiny_gema"], "Did you mean tiny_gemma"),
        (["baseline_model=tiny_gemma", "baseline=lsp"], "Choose another decoder with baseline="),
    ],
)
def test_a_bad_baseline_is_refused(overrides, message):
    with pytest.raises(BenchError, match=message):
        resolve_runs(overrides)


@pytest.mark.parametrize(
    ("condition", "value", "reason"),
    [
        ("model_revision", "another", None),
        ("gen_length", 7, "gen_length"),
        ("dtype", "float16", "dtype"),
        ("data_hash", "another", "the task's data"),
        ("data_seed", 5, "data_seed"),
    ],
)
def test_two_models_must_still_share_the_rest(tmp_path, condition, value, reason):
    changes = {"identity.conditions.model": "other", f"identity.conditions.{condition}": value}
    ours = RunData.read(RunFolder(write_sweep_run(tmp_path, "ours", "lsp")))
    folder = write_sweep_run(tmp_path, "theirs", "vanilla", manifest=changes, prompt_hash="other")
    theirs = RunData.read(RunFolder(folder))
    found = why_unlike(ours, theirs, Aspect.TIMES, [OTHER_MODEL])
    assert reason in found if reason else found is None
    assert "model" in why_unlike(ours, theirs, Aspect.TIMES)
