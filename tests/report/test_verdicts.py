"""Whether a published figure holds."""

import pandas as pd
import pytest
from made_up_runs import edit_log, fail_items, write_table
from reproducing import reproduce, table

from dllm_bench.metrics.tables.grid import read_grid
from dllm_bench.metrics.tables.results import measure
from dllm_bench.metrics.tables.verdicts import verdict_on


@pytest.fixture
def verdicts(tmp_path):
    """The verdicts on a method that is exactly twice as fast as its baseline."""

    def on(accuracy, speedup, right=(1,) * 20, damage=lambda: None, **cell):
        runs = {("T", "Base"): {"right": right, "seconds": 2.0}, ("T", "Ours"): {"right": right}}
        write_table(tmp_path, runs, published={"accuracy": accuracy, "speedup": speedup}, **cell)
        damage()
        row = measure(read_grid(tmp_path / "ours-table1.grid.json"), tmp_path).rows[1]
        return [verdict_on(row, metric).word for metric in ("accuracy", "speedup")]

    return on


def test_verdicts(verdicts, bench, tmp_path):
    # Twenty of twenty right gives [83.9, 100], and the speed-up's interval is [2, 2].
    assert verdicts(84.0, 2.49, items=20) == ["consistent", "consistent"]
    assert verdicts(83.8, 1.67) == ["differs", "consistent"]
    assert verdicts(100, 2.51) == ["consistent", "differs"]
    assert bench.call("report", tmp_path).status == 0
    assert "paper 2.51: differs" in (tmp_path / "tables/ours-table1.md").read_text()
    assert verdicts(100, 2, items=1319) == ["not comparable"] * 2
    assert verdicts(100, 2, unlike_accuracy="our rubric") == ["not comparable", "consistent"]


@pytest.mark.parametrize(
    ("right", "published", "expected"),
    [
        ([1] * 7, 100, ["undecided", "undecided"]),
        ([1] * 7, 5, ["undecided", "undecided"]),
        ([1, 0] * 20, 50, ["undecided", "consistent"]),  # [35.2, 64.8] is too wide to agree
        ([1, 0] * 20, 70, ["differs", "consistent"]),  # but it can still disagree
        ([1, 0] * 82, 50, ["consistent", "consistent"]),  # the size of HumanEval
    ],
)
def test_few_items_or_a_wide_interval_leave_a_cell_undecided(verdicts, right, published, expected):
    assert verdicts(published, 2, right) == expected


def test_a_wide_speed_up_is_undecided(verdicts, tmp_path):
    def vary(lines):
        return [line | {"seconds": (0.1, 1.9)[at % 2]} for at, line in enumerate(lines)]

    found = verdicts(100, 2, damage=lambda: edit_log(tmp_path, "T-Ours", "samples", vary))
    assert found == ["consistent", "undecided"]


@pytest.mark.parametrize(
    ("change", "word"),
    [({"timing_id": "later"}, "undecided"), ({"release": "the next"}, "not comparable")],
)
def test_a_speed_up_gets_a_verdict_only_if_it_was_timed_in_turn(verdicts, tmp_path, change, word):
    def damage():
        edit_log(tmp_path, "T-Ours", "samples", lambda lines: [line | change for line in lines])

    assert verdicts(100, 5, damage=damage) == ["consistent", word]


def test_a_decoders_failures_count_against_its_accuracy(verdicts, tmp_path):
    found = verdicts(100, 2, damage=lambda: fail_items(tmp_path, "T-Ours", 8, by_decoder=True))
    assert found == ["differs", "not comparable"]


def test_a_cell_with_many_errors_gets_no_verdict_on_its_accuracy(verdicts, tmp_path):
    assert verdicts(100, 2, damage=lambda: fail_items(tmp_path, "T-Ours", 2))[0] == "consistent"
    assert verdicts(100, 2, damage=lambda: fail_items(tmp_path, "T-Ours", 3))[0] == "not comparable"


@pytest.mark.parametrize("log", ["samples", "verdicts"])
def test_an_incomplete_cell_uses_only_the_items_before_its_first_gap(bench, log):
    right = [0] * 30 + [1] * 30
    runs = {("T", method): {"right": right} for method in ("Base", "Ours")}
    write_table(bench.root, runs, published={"accuracy": 2})
    edit_log(bench.root, "T-Ours", log, lambda lines: lines[31:][::-1] + lines[:30])
    assert bench.call("report", bench.root).status == 0
    ours = table(bench.root, "ours-table1").loc[1]
    assert ours[["n", "accuracy", "accuracy_change"]].tolist() == [30, 0, 0]
    if log == "samples":
        assert ours[["status", "accuracy_verdict"]].tolist() == ["incomplete", "consistent"]
        assert "]†<br>paper 2: consistent" in (bench.root / "tables/ours-table1.md").read_text()


def test_an_item_with_an_error_is_no_gap(bench):
    write_table(bench.root, {("T", "Base"): {"right": [1] * 20}})
    fail_items(bench.root, "T-Base", 1)
    assert bench.call("report", bench.root).status == 0
    assert table(bench.root, "ours-table1")["n"].tolist() == [19]


@pytest.mark.parametrize("name", ["paper-with-a-mean", "paper-without-items"])
def test_two_items_are_never_consistent(bench, shared, tmp_path, no_figures, name):
    (tmp_path / "paper").mkdir()
    (tmp_path / "paper/ours.yaml").write_text((shared / f"faults/files/{name}.yaml").read_text())
    outcome = reproduce(bench, "-cd", tmp_path, "paper=ours", "limit=2", "model.device=cpu")
    assert outcome.status == 0, outcome.err
    rows = pd.read_csv(bench.root / "tables/ours-table1.csv").query("method == 'Fast-dLLM'")
    assert rows["accuracy_verdict"].tolist() == ["undecided"] * (3 if "mean" in name else 2)
    assert set(rows["speedup_verdict"]) == {"not comparable"}  # it was not timed on a GPU
