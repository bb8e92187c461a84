"""A run is compared only with one that is alike in everything but the decoder."""

import pandas as pd
import pytest
from made_up_runs import edit_log, write_sweep_run

from dllm_bench.errors import ConfigError
from dllm_bench.metrics.baselines import Baselines
from dllm_bench.metrics.objectives import Objective
from dllm_bench.metrics.tables.grid import read_grid
from dllm_bench.metrics.tables.results import measure
from dllm_bench.metrics.tables.sweeps import sweep_grid
from dllm_bench.store.folder import find_runs

pytestmark = pytest.mark.usefixtures("no_figures")
IDS = [f"item {at}" for at in range(10)]


def report(bench):
    """The terminal's text, the summary by run, the table's rows and its Markdown."""
    outcome = bench.call("report", bench.root)
    assert outcome.status == 0, outcome.err
    summary = pd.read_csv(bench.root / "summary.csv", index_col="run")
    rows = pd.read_csv(bench.root / "tables/sweep.csv")
    return outcome.out, summary, rows, (bench.root / "tables/sweep.md").read_text()


def baselines_of(root):
    runs = find_runs(root)
    found = {run.path.name: Baselines(runs).of(run) for run in runs}
    return {name: baseline and baseline.path.name for name, baseline in found.items()}


@pytest.mark.parametrize("option", [{"temperature": 2.0}, {"block_length": 8}])
def test_each_setting_of_a_sweep_has_its_own_baseline(tmp_path, option):
    for decoder in ("vanilla", "mine"):
        write_sweep_run(tmp_path, decoder, decoder)
        write_sweep_run(tmp_path, f"{decoder}-changed", decoder, options=option)
    write_sweep_run(tmp_path, "steps", "vanilla", options=option | {"tokens_per_step": 4})
    write_sweep_run(tmp_path, "uncached", "mine", options={"cache": "none"})
    assert baselines_of(tmp_path) == {
        **dict.fromkeys(("vanilla", "mine", "uncached"), "vanilla"),
        **dict.fromkeys(("vanilla-changed", "mine-changed", "steps"), "vanilla-changed"),
    }


def test_a_table_with_two_baselines_names_each_rows_own(bench):
    for decoder in ("vanilla", "mine"):
        write_sweep_run(bench.root, decoder, decoder)
        write_sweep_run(bench.root, f"{decoder}-hot", decoder, options={"temperature": 2.0})
    assert "| mine temperature=2.0 | vanilla temperature=2.0 |" in report(bench)[3]


def test_a_swept_value_that_is_one_decoders_default_finds_its_baseline(tmp_path):
    write_sweep_run(tmp_path, "vanilla", "vanilla")
    write_sweep_run(tmp_path, "vanilla-8", "vanilla", options={"block_length": 8})
    write_sweep_run(tmp_path, "mine", "mine", options={"block_length": 8}, manifest={"changed": {}})
    assert baselines_of(tmp_path)["mine"] == "vanilla-8"


@pytest.mark.parametrize(
    ("arguments", "difference"),
    [
        ({"options": {"temperature": 2.0}}, "temperature (2.0 against 0.0)"),
        ({"manifest": {"identity.conditions.gen_length": 64}}, "gen_length (64 against 32)"),
        ({"manifest": {"identity.conditions.data_hash": "other"}}, "the task's data"),
        ({"manifest": {"identity.conditions.seed": 1, "config.seed": 1}}, "seed (1 against 0)"),
        ({"prompt_hash": "other"}, "Their prompts differ"),
    ],
)
def test_an_unlike_baseline_is_not_used_and_the_difference_is_named(bench, arguments, difference):
    write_sweep_run(bench.root, "vanilla", "vanilla")
    write_sweep_run(bench.root, "mine", "mine", **arguments)
    printed, summary, rows, markdown = report(bench)
    compared = ["speedup", "alpha", "accuracy_change"]
    assert summary.loc["mine", compared].isna().all()
    assert rows[rows["method"].str.startswith("mine")][compared].isna().all(axis=None)
    assert difference in printed and difference in summary.loc["mine", "notes"]
    assert difference in markdown.replace("\\", "")


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"grader": "last_line"}, {}),
        ({"grader_version": 99}, {}),
        ({"grading": "strict"}, {"grading": "lenient"}),
        ({"judge_model": "large"}, {"judge_model": "small"}),
    ],
)
def test_scores_of_two_graders_are_compared_nowhere(bench, ours, theirs):
    vanilla = write_sweep_run(bench.root, "vanilla", "vanilla", seconds=2.0)
    mine = write_sweep_run(bench.root, "mine", "mine", [0] * 10)
    edit_log(bench.root, "mine", "verdicts", lambda lines: [line | ours for line in lines])
    edit_log(bench.root, "vanilla", "verdicts", lambda lines: [line | theirs for line in lines])
    printed, summary, rows, markdown = report(bench)
    assert summary[["accuracy_change", "mcnemar_p"]].isna().all(axis=None)
    assert rows[["accuracy_change", "mcnemar_p"]].isna().all(axis=None)
    assert summary.loc["mine", ["accuracy", "speedup"]].tolist() == [0, 2]
    diff = " ".join(bench.call("diff", vanilla, mine).out.split())
    assert all("dllm-bench regrade" in text for text in (printed, markdown, diff))
    assert "McNemar" not in diff
    with pytest.raises(ConfigError, match="dllm-bench regrade"):
        Objective(["accuracy_change"]).values(mine, vanilla, IDS)


def test_verdicts_without_a_hash_are_told_apart_by_the_config(bench):
    write_sweep_run(
        bench.root, "vanilla", "vanilla", manifest={"config.task.judge": {"model": "a"}}
    )
    write_sweep_run(bench.root, "mine", "mine", manifest={"config.task.judge": {"model": "b"}})
    write_sweep_run(bench.root, "new", "new", manifest={"config.task.judge": {"model": "a"}})
    edit_log(bench.root, "new", "verdicts", lambda lines: [v | {"grading": "x"} for v in lines])
    changes = bench.summary().set_index("run")["accuracy_change"]
    assert changes.dropna().to_dict() == {"new": 0}


def test_two_judges_within_one_run_give_no_score(bench):
    def two_judges(lines):
        return [line | {"judge_model": "ab"[at % 2]} for at, line in enumerate(lines)]

    write_sweep_run(bench.root, "mine", "mine")
    edit_log(bench.root, "mine", "verdicts", two_judges)
    row = bench.row()
    assert pd.isna(row["accuracy"]) and "judge.model=NAME" in row["notes"]
    assert row["grader"].endswith("answered by a, b")


def test_a_grid_compares_another_temperature_only_as_a_method_of_its_own(tmp_path):
    write_sweep_run(tmp_path, "vanilla", "vanilla")
    write_sweep_run(tmp_path, "mine", "mine", options={"temperature": 2.0})
    grid = sweep_grid(find_runs(tmp_path), tmp_path)
    for own_options in ([], ["decoder.temperature"]):
        change = {"baseline": "vanilla", "own_options": own_options}
        cells = [cell.model_copy(update=change) for cell in grid.cells]
        grid.model_copy(update={"cells": cells}).save(tmp_path)
        row = measure(read_grid(tmp_path / "sweep.grid.json"), tmp_path).rows[1]
        assert ("speedup" in row.values) == bool(own_options)


@pytest.mark.parametrize(("device", "label"), [("B200", "device=B200"), ("H100", "run=")])
def test_two_copies_of_the_same_runs_each_get_their_rows(bench, device, label):
    for copy, name, seconds in (("a", "H100", 2.0), ("b", device, 3.0)):
        turn = {"device": name, "timing_id": copy}
        write_sweep_run(bench.root, f"vanilla-{copy}", "vanilla", seconds=seconds, **turn)
        write_sweep_run(bench.root, f"mine-{copy}", "mine", **turn)
    _, summary, rows, _ = report(bench)
    assert summary.loc[["mine-a", "mine-b"], "speedup"].tolist() == [2, 3]
    assert sorted(rows["speedup"]) == [1, 1, 2, 3] and label in rows["task"].iloc[-1]


def test_one_seed_with_two_data_seeds_gets_two_rows(bench):
    write_sweep_run(bench.root, "a", "mine")
    write_sweep_run(bench.root, "b", "mine", manifest={"identity.conditions.data_seed": 5})
    assert report(bench)[2]["task"].tolist() == ["sudoku data_seed=0", "sudoku data_seed=5"]


def test_each_batch_size_has_a_row_and_only_its_own_timings(bench):
    for size in (1, 2, 8):
        manifest = {"config.batch_size": size, "identity.timed": size == 1}
        write_sweep_run(bench.root, f"at-{size}", "mine", manifest=manifest, seconds=1 / size)
    halved = {"batch_size": 4, "seconds": 5.0}
    edit_log(bench.root, "at-8", "samples", lambda s: s[:8] + [line | halved for line in s[8:]])
    printed, summary, rows, markdown = report(bench)
    for frame in (summary, rows):
        assert frame["batch_size"].tolist() == [1, 2, 8]
        assert frame["tps"].fillna(frame["throughput"]).tolist() == [10, 20, 80]
    assert all("from 8 of its 10 answers" in text for text in (printed, markdown))


def test_a_batch_that_was_halved_throughout_is_reported_at_its_true_size(bench):
    manifest = {"config.batch_size": 8, "identity.timed": False}
    write_sweep_run(bench.root, "mine", "mine", manifest=manifest, batch_size=4)
    row = bench.row()
    assert row["batch_size"] == 4 and "although 8 was first asked for" in row["notes"]


def test_an_edited_decoders_rows_say_which_is_newer_and_name_their_folders(bench):
    for name, day in (("mine-ffffff111111", 1), ("mine-000000222222", 2)):
        manifest = {"identity.decoder_code": name, "created": f"2026-01-0{day}T00:00:00+00:00"}
        manifest["display"] = {"label": "My decoder"}
        write_sweep_run(bench.root, name, "mine", manifest=manifest)
    printed, summary, rows, _ = report(bench)
    tags = ["#ffffff (older)", "#000000 (newer)"]
    assert summary["version"].tolist() == tags and all(tag in printed for tag in tags)
    assert set(rows["method"]) == {f"My decoder {tag}" for tag in tags}


def test_a_search_uses_the_baseline_that_it_ran_and_only_timings_in_turn(tmp_path):
    vanilla = write_sweep_run(tmp_path, "vanilla", "vanilla", seconds=2.0)
    write_sweep_run(tmp_path, "vanilla-8", "vanilla", options={"block_length": 8}, seconds=5.0)
    mine = write_sweep_run(tmp_path, "mine", "mine", options={"block_length": 8})
    assert Objective(["speedup"]).values(mine, vanilla, IDS) == [2]
    edit_log(tmp_path, "mine", "samples", lambda lines: [s | {"timing_id": "x"} for s in lines])
    assert Objective(["alpha"]).values(mine, vanilla, IDS) == [0]
    with pytest.raises(ConfigError, match="not timed in turn"):
        Objective(["speedup"]).values(mine, vanilla, IDS)
