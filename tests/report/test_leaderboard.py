"""leaderboard.csv: means over tasks, and ranks that rest on like ground only."""

import json
from itertools import combinations

import pandas as pd
import pytest
from checkpoints import edit_json
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up_runs import edit_log, write_sweep_run

from dllm_bench.metrics.leaderboard.ranking import shared_ranks
from dllm_bench.metrics.tables.results import measure
from dllm_bench.report.leaderboard import write_leaderboard
from dllm_bench.report.summary import readable_runs
from dllm_bench.report.writing import find_grids

ITEMS = 40
TASKS = ("one", "two")


def write(root, decoder, right, tasks=TASKS, model="M", conditions=None, **sample):
    """The first `right` items of each task are right."""
    for task in tasks:
        values = {"task": task, "model": model} | (conditions or {})
        manifest = {f"identity.conditions.{key}": value for key, value in values.items()}
        manifest |= {"names.task": task, "names.model": model}
        name = "-".join(map(str, [decoder, *values.values()]))
        flags = [item < right for item in range(ITEMS)]
        write_sweep_run(root, name, decoder, flags, manifest=manifest, **sample)


def board(root):
    grids, _ = find_grids(root, readable_runs(root)[0])
    if not write_leaderboard(root, [measure(*grid) for grid in grids]):
        return None
    return pd.read_csv(root / "leaderboard.csv").fillna({"rank": 0})


def places(rows):
    return list(rows[["decoder", "group", "rank"]].itertuples(index=False, name=None))


def test_it_opens_the_report_with_means_and_shared_ranks(bench, no_figures):
    write(bench.root, "vanilla", 36, flops=4000)
    write(bench.root, "<b>close", 35, ["one"], seconds=0.5, flops=1000)
    write(bench.root, "<b>close", 33, ["two"], seconds=0.125, flops=4000)
    write(bench.root, "poor", 10)
    assert "Leaderboard" in bench.call("report", bench.root).out
    rows = pd.read_csv(bench.root / "leaderboard.csv")
    assert places(rows) == [("vanilla", 1, 1), ("<b>close", 1, 1), ("poor", 1, 3)]
    close = rows.loc[1]
    for name, mean in {"accuracy": 85, "speedup": 4, "flops_per_token": 200}.items():
        assert close[f"{name}_low"] < close[name] == pytest.approx(mean)
        assert close[f"{name}_high"] > mean
    assert close["ahead_of"] == "M poor" and pd.isna(rows.loc[2, "flops_per_token"])
    page = (bench.root / "report.html").read_text()
    assert page.split("<section ")[1].startswith('id="leaderboard"') and "<b>close" not in page


@settings(max_examples=60)
@given(st.sets(st.sampled_from(list(combinations(range(5), 2)))))
def test_rows_that_cannot_be_told_apart_share_a_rank(ties):
    pairs = set(combinations(range(5), 2))
    ahead_of = {row: [b for a, b in pairs - ties if a == row] for row in reversed(range(5))}
    ranks = shared_ranks(ahead_of)
    cuts = [cut for cut in range(5) if not any(a < cut <= b for a, b in ties)]
    assert ranks == {row: 1 + max(cut for cut in cuts if cut <= row) for row in range(5)}


def test_one_task_gives_no_leaderboard(tmp_path):
    write(tmp_path, "vanilla", 30, ["one"])
    assert board(tmp_path) is None


def test_folders_from_two_machines_give_one_row_for_each_model_and_decoder(tmp_path):
    for machine, task in (("A100", "one"), ("H100", "two")):
        write(tmp_path / machine, "vanilla", 20, [task], device=machine)
        write(tmp_path / machine, "mine", 20, [task], device=machine, seconds=0.5)
    write(tmp_path / "H100", "vanilla", 40, model="Large", device="H100", prompt_hash="other")
    rows = board(tmp_path)
    assert places(rows) == [("vanilla", 1, 1), ("mine", 1, 2), ("vanilla", 1, 2)]
    assert rows["model"].tolist() == ["Large", "M", "M"]
    assert (rows.loc[1, "speedup"], rows.loc[1, "device"]) == (pytest.approx(2), "A100, H100")


def test_a_row_that_lacks_a_task_is_not_ranked_and_a_spare_task_is_named(tmp_path):
    write(tmp_path, "vanilla", 30, [*TASKS, "spare"])
    write(tmp_path, "mine", 30)
    write(tmp_path, "partial", 40, ["one"])
    write(tmp_path, "ungraded", 40, ["one"])
    edit_log(tmp_path, "ungraded-one-M", "verdicts", lambda _: [])
    rows = board(tmp_path).fillna({"group": 0})
    expected = [("mine", 1, 1), ("vanilla", 1, 1), ("partial", 2, 0), ("ungraded", 0, 0)]
    assert places(rows) == expected
    notes = ["", "leave out spare", "lacks two", "no graded answers"]
    assert all(part in text for part, text in zip(notes, rows["notes"].fillna(""), strict=True))


def test_only_the_newest_routers_count_and_the_older_runs_are_named(tmp_path):
    for day, right in ((1, 40), (2, 20)):
        write(tmp_path / f"day{day}", "mine", right)
        for file in tmp_path.glob(f"day{day}/runs/*/*/run.json"):
            identity = json.loads(file.read_text())["identity"] | {"routers": {"lbs": day}}
            edit_json(file, identity=identity, created=f"2026-01-0{day}")
    [row] = board(tmp_path).itertuples()
    assert row.accuracy == 50 and "further runs on one" in row.notes


def test_each_setting_is_ranked_by_itself(tmp_path):
    for length, right in ((32, 10), (64, 40)):
        write(tmp_path, "vanilla", 25, conditions={"gen_length": length})
        write(tmp_path, "mine", right, conditions={"gen_length": length})
    rows = board(tmp_path)
    assert places(rows) == [("vanilla", 1, 1), ("mine", 1, 2), ("mine", 2, 1), ("vanilla", 2, 2)]
    assert "gen_length (64 against 32)" in rows.loc[2, "notes"]


def test_two_graders_scores_are_never_ranked_together(tmp_path):
    write(tmp_path, "vanilla", 10)
    write(tmp_path, "other", 12)
    write(tmp_path, "mine", 40)
    edit_log(tmp_path, "mine-two-M", "verdicts", lambda xs: [x | {"grader": "kind"} for x in xs])
    mine = board(tmp_path).set_index("decoder").loc["mine"]
    assert (mine["group"], mine["rank"]) == (2, 0) and "graders differ" in mine["notes"]
