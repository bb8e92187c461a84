"""FLOPs, memory, agreement with the baseline, and a decoder's own numbers, in every view."""

import math

import pandas as pd
import pytest
from made_up_runs import edit_log, fail_items, write_run, write_sweep_run

from dllm_bench.metrics.frontier.layout import CurveLayout, FrontierLayout, PanelLayout, Setting
from dllm_bench.report.frames import results_frame
from dllm_bench.report.frontier.writing import write_frontiers

ANSWER = list(range(10, 20))
ITEMS = 40


def row_of(root, decoder="mine"):
    return results_frame(root, items=False).set_index("decoder").loc[decoder]


def change_first(root, run, **fields):
    edit_log(root, run, "samples", lambda lines: [lines[0] | fields, *lines[1:]])


def write_pair(root, **mine):
    write_sweep_run(root, "vanilla", "vanilla", [1] * ITEMS, token_ids=[*ANSWER, 2, 1])
    write_sweep_run(root, "mine", "mine", [1] * ITEMS, **{"token_ids": [*ANSWER, 1, 7]} | mine)


def test_equal_answers_are_lossless_whatever_follows_the_end_token(tmp_path):
    write_pair(tmp_path)
    row = row_of(tmp_path)
    assert row["same_as_baseline"] == row["same_as_baseline_high"] == 100
    assert row["same_as_baseline_low"] == pytest.approx(100 * ITEMS / (ITEMS + 1.96**2), abs=0.01)


def test_other_tokens_for_one_text_and_a_failed_item_both_differ(tmp_path):
    write_pair(tmp_path)
    fail_items(tmp_path, "mine", 1, by_decoder=True)
    change_first(tmp_path, "mine", token_ids=[9, *ANSWER[1:], 2])
    assert row_of(tmp_path)["same_as_baseline"] == 95


def test_unknown_tokens_and_counts_leave_their_cells_empty(tmp_path):
    write_pair(tmp_path, token_ids=None)
    change_first(tmp_path, "mine", flops=1000, peak_memory_bytes=10**9)  # as in a resumed run
    assert row_of(tmp_path)[["same_as_baseline", "flops_per_token", "peak_memory_gb"]].isna().all()


def test_flops_add_up_and_memory_is_that_of_the_largest_item(tmp_path):
    write_pair(tmp_path, flops=1000, peak_memory_bytes=2 * 10**9)
    change_first(tmp_path, "mine", flops=41_000, peak_memory_bytes=3 * 10**9)
    row = row_of(tmp_path)
    assert (row["flops_per_token"], row["peak_memory_gb"]) == (200, 3)


def test_recorded_values_become_columns_that_hide_none_of_ours(tmp_path):
    ours = ["accuracy", "text", "cell_accuracy", "decoder.temperature", "recorded.accuracy"]
    write_pair(tmp_path, recorded=dict.fromkeys(ours, -1.0))
    edit_log(tmp_path, "mine", "samples", lambda xs: [*xs[:-1], xs[-1] | {"recorded": {"é x": 4}}])
    change_first(tmp_path, "mine", recorded={"é x": 1.0})
    row = row_of(tmp_path)
    assert (row["é x"], row["accuracy"], row["decoder.temperature"]) == (2.5, 100, 0)
    assert [row[f"recorded.{name}"] for name in ours] == [-1] * len(ours)
    items = results_frame(tmp_path, items=True).query("decoder == 'mine'")
    assert items["é x"].dropna().tolist() == [1, 4]
    assert items["recorded.text"].count() == ITEMS - 2 and items["cell_accuracy"].min() > 0


@pytest.fixture
def frontier(tmp_path, monkeypatch):
    """From each decoder's settings, as {knob: (right items, passes, FLOPs)}, to frontier.csv."""
    monkeypatch.setattr("dllm_bench.report.figures.frontier.save_figure", lambda *a: a[-1].name)

    def written(**decoders):
        curves = []
        for name, settings in ({"vanilla": {1: (100, 10, 8000)}} | decoders).items():
            for value, (right, passes, flops) in settings.items():
                flags = [item < right for item in range(100)]
                counts = {"passes": passes} | ({"flops": flops} if flops else {})
                write_run(tmp_path / f"{name}{value}", "sudoku", flags, **counts)
            runs = [Setting(value=value, runs=[f"{name}{value}"]) for value in settings]
            curves.append(CurveLayout(decoder=name, knob="knob", settings=runs))
        baseline = {"baseline": "vanilla", "baseline_runs": ["vanilla1"]}
        panel = PanelLayout(model="M", task="sudoku", items=100, curves=curves, **baseline)
        FrontierLayout(tolerance=10, panels=[panel]).save(tmp_path / "ours.frontier.json")
        [section], _ = write_frontiers(tmp_path)
        return section, pd.read_csv(tmp_path / "frontier.csv").set_index("decoder")

    return written


def test_the_frontier_ranks_by_flops_what_tpf_cannot_see(frontier):
    section, rows = frontier(
        cache={1: (0, 10, 500), 2: (80, 10, 1000), 3: (100, 10, 2000)},
        wide={1: (100, 10, 9000), 2: (100, 2, 20_000), 3: (0, 1, 30_000)},
        old={1: (100, 5, None)},
    )
    cache = rows.loc["cache"]
    assert cache["matched_flops"] == pytest.approx(150, rel=1e-3)
    assert cache["matched_flops_low"] < 150 < cache["matched_flops_high"] <= 200
    assert cache["matched_flops_ahead_of"] == "vanilla wide"
    assert rows.loc["wide", "matched_flops"] == pytest.approx(900)
    assert math.isnan(rows.loc["old", "matched_flops"]) and "no FLOPs" in rows.loc["old", "reason"]
    assert "Lowest estimate first: cache 1.50e+02, vanilla" in section.ranking[2]
    assert section.figures[-1].endswith("-flops")
    [curve] = [curve for curve in section.panel.curves if curve.decoder == "cache"]
    assert list(map(curve.pace, curve.points)) == [1, 2, 4]
