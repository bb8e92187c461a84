"""`hours=`, on a clock that only decoding moves; and the runs that tables share."""

import json
import re

import pandas as pd
import pytest
from commandline import read_jsonl, write_jsonl
from reproducing import LSP, reproduce, table

from dllm_bench.runs import decoding, plan

HOUR = 3600
BOTH_TASKS = [*LSP, "task=sudoku,countdown", "speed_items=10", "trace_items=0", "limit=40"]
BOTH_TASKS += ["gen_length=8"]


@pytest.fixture
def decoded(monkeypatch):
    """Each item takes one second. Returns the list of those decoded."""
    items, sample_line = [], decoding.sample_line

    def timed(prompt, *others):
        items.append(prompt.id)
        return sample_line(prompt, *others) | {"seconds": 1.0, "stalled_seconds": 0.0}

    monkeypatch.setattr(decoding, "sample_line", timed)
    monkeypatch.setattr("dllm_bench.runs.budget.monotonic", lambda: float(len(items)))
    monkeypatch.setattr("dllm_bench.runs.group.stalled_keys", lambda samples: [])
    return items


def tokens(root):
    runs = {path.parent.name: read_jsonl(path) for path in root.rglob("samples.jsonl")}
    return {name: {s["id"]: s["token_ids"] for s in samples} for name, samples in runs.items()}


def verdicts(root):
    return pd.read_csv(root / "claims.csv")[["verdict", "estimate", "items"]].to_csv()


def assert_each_run_holds_a_prefix(root):
    for path in root.rglob("samples.jsonl"):
        ids = [sample["id"] for sample in read_jsonl(path)]
        order = [item["id"] for item in read_jsonl(path.with_name("items.jsonl"))]
        assert sorted(ids) == sorted(order[: len(ids)])


def test_a_budget_leaves_equal_samples_and_more_hours_continue(
    bench, decoded, no_figures, tmp_path
):
    outcome = reproduce(bench, *BOTH_TASKS, f"hours={120 / HOUR}")
    assert outcome.status == 0, outcome.err
    rows = table(bench.root)
    assert (rows["n"].tolist(), rows["speed_n"].tolist()) == ([16] * 4, [10] * 4)
    assert len(decoded) == 104  # 14 seconds are kept for the report
    assert "all the remaining work would take about 01:36" in outcome.err
    assert rows["accuracy_change"].notna().sum() == 2
    assert_each_run_holds_a_prefix(bench.root)

    assert reproduce(bench, *BOTH_TASKS, f"hours={45 / HOUR}").status == 0
    assert table(bench.root)["n"].tolist() == [25] * 4
    assert reproduce(bench, *BOTH_TASKS).status == 0
    rows = table(bench.root)
    assert (len(decoded), set(rows["status"]), rows["side_by_side"].all()) == (
        200,
        {"complete"},
        True,
    )
    assert reproduce(bench, *BOTH_TASKS, f"output_dir={tmp_path / 'unbroken'}").status == 0
    assert tokens(bench.root) == tokens(tmp_path / "unbroken")
    assert verdicts(bench.root) == verdicts(tmp_path / "unbroken")


def test_the_smallest_budget_fills_the_main_table_and_leaves_the_ablations(
    bench, decoded, no_figures
):
    assert reproduce(bench, *BOTH_TASKS, "table=all", "hours=1e-9").status == 0
    assert table(bench.root)["n"].tolist() == [4] * 4
    ablations = table(bench.root, "lsp-ablations-tiny").set_index("method")["status"]
    assert set(ablations.drop(["Full", "LSP"])) == {"not run"}


def test_run_takes_a_budget_too(bench, decoded):
    sweep = ["-m", "decoder=vanilla,fast_dllm", "task=sudoku,countdown", "limit=12"]
    assert "The time is up" in bench.run(*sweep, f"hours={30 / HOUR}").err
    assert bench.summary()["n"].tolist() == [7] * 4
    assert_each_run_holds_a_prefix(bench.root)
    assert "The time is up" not in bench.run(*sweep, "hours=1").err
    assert (len(decoded), set(bench.summary()["status"])) == (48, {"complete"})


@pytest.mark.parametrize("hours", ["0", "-1", "soon"])
def test_a_bad_budget_is_named(bench, hours):
    for outcome in (bench.attempt(f"hours={hours}"), reproduce(bench, *LSP, f"hours={hours}")):
        assert (outcome.status, "hours" in outcome.err) == (2, True)


@pytest.mark.parametrize("commands", [["paper=a,b"], ["paper=a", "paper=b"]])
def test_a_run_that_two_tables_hold_is_decoded_once(bench, decoded, no_figures, tmp_path, commands):
    (tmp_path / "paper").mkdir()
    # On Sudoku these two protocols set the same values, once the length is given.
    for name, protocol, decoder in (("a", "eb_decode", "fast_dllm"), ("b", "lsp", "lsp")):
        paper = {"title": name, "models": {"M": "tiny_masked"}, "tasks": {"S": {"task": "sudoku"}}}
        paper |= {"methods": {"Full": {"decoder": "vanilla"}, "Fast": {"decoder": decoder}}}
        paper |= {
            "set": {"protocol": protocol, "gen_length": 8},
            "columns": ["accuracy", "speedup"],
        }
        (tmp_path / f"paper/{name}.yaml").write_text(json.dumps({"table1": paper}))
    for papers in commands:
        common = ["-cd", tmp_path, "limit=2", "trace_items=0", "model.device=cpu"]
        assert reproduce(bench, *common, papers).status == 0
    timed_again = 2 * (len(commands) - 1)  # the baseline, beside the later table's decoder
    assert len(decoded) == 3 * 2 * 2 + timed_again  # three decoders, for accuracy and for speed
    second = table(bench.root, "b-table1")
    assert second.loc[1, ["latency_ratio", "accuracy_change"]].notna().all()
    assert second["side_by_side"][1]


ONE_TASK = [*LSP, "gen_length=8", "trace_items=0", "limit=40", "speed_items=10"]


def slow_down_stored_timings(root):
    for path in root.rglob("samples.jsonl"):
        write_jsonl(path, [sample | {"seconds": 500.0} for sample in read_jsonl(path)])


def test_timings_from_a_busy_machine_do_not_stop_a_later_call(bench, decoded, no_figures):
    assert reproduce(bench, *ONE_TASK, "hours=1e-9").status == 0
    slow_down_stored_timings(bench.root)
    decoded.clear()
    outcome = reproduce(bench, *ONE_TASK, f"hours={30.5 / HOUR}")
    assert (len(decoded), table(bench.root)["n"].tolist()) == (24, [9, 9])
    assert "The same command continues" in outcome.err


def test_a_budget_that_starting_up_spends_names_one_that_is_enough(bench, decoded, monkeypatch):
    sweep = ["-m", "decoder=vanilla,fast_dllm", "task=sudoku", "gen_length=8", "limit=8"]
    bench.run(*sweep, "hours=1e-9")
    plan_runs = plan.plan_runs

    def slowly(*arguments):
        decoded.extend(["starting up"] * 20)
        return plan_runs(*arguments)

    monkeypatch.setattr(plan, "plan_runs", slowly)
    [advice] = re.findall(r"give (hours=[\d.]+\d)", bench.run(*sweep, f"hours={10 / HOUR}").err)
    assert bench.summary()["n"].tolist() == [4, 4]
    bench.run(*sweep, advice)
    assert bench.summary()["n"].min() > 4


def test_a_smaller_command_after_a_stopped_one_is_complete(bench, decoded, no_figures):
    assert reproduce(bench, *ONE_TASK, "hours=1e-9").status == 0
    outcome = reproduce(bench, *ONE_TASK, "limit=5", "speed_items=2")
    assert (outcome.status, set(table(bench.root)["status"])) == (0, {"complete"}), outcome.err
