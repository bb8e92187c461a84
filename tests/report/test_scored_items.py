"""Every view scores the same items, and says which those are."""

import numpy as np
import pandas as pd
import pytest
from made_up_runs import edit_log, fail_items, write_sweep_run, write_table
from scipy import stats

from dllm_bench import load_results
from dllm_bench.metrics.definitions import MEASURES
from dllm_bench.metrics.paired import Pairing
from dllm_bench.metrics.run_data import RunData
from dllm_bench.metrics.tables.grid import read_grid
from dllm_bench.metrics.tables.results import measure
from dllm_bench.metrics.tables.sweeps import sweep_grid
from dllm_bench.report.tables.layout import main_table, paired_table
from dllm_bench.report.tables.markup import Marked
from dllm_bench.store.folder import RunFolder, find_runs

pytestmark = pytest.mark.usefixtures("no_figures")


def accuracies(bench):
    """The terminal's text, and the accuracy and size of `mine` in each of the other views."""
    printed = bench.call("report", bench.root).out
    summary = pd.read_csv(bench.root / "summary.csv").set_index("decoder").loc["mine"]
    table = pd.read_csv(bench.root / "tables/sweep.csv").set_index("method").loc["mine"]
    runs = load_results(bench.root).set_index("decoder").loc["mine"]
    items = load_results(bench.root, items=True).query("decoder == 'mine'")
    views = {(row["accuracy"], row["n"]) for row in (summary, table, runs)}
    return printed, views | {(100 * items["correct"].mean(), items["counted"].sum())}


def sweep_results(root):
    return measure(sweep_grid(find_runs(root), root), root)


def table_results(root):
    return measure(read_grid(root / "ours-table1.grid.json"), root)


@pytest.mark.parametrize(
    "error", [{"error": "x", "by_decoder": True}, {"error": "The decoder Mine failed: KeyError."}]
)
def test_an_item_that_the_decoder_failed_is_wrong_and_its_speed_is_marked(bench, error):
    vanilla = write_sweep_run(bench.root, "vanilla", "vanilla", [1] * 8, passes=10)
    mine = write_sweep_run(bench.root, "mine", "mine", [1] * 8, passes=2)
    fail_items(bench.root, "mine", 2, **error)
    printed, views = accuracies(bench)
    assert views == {(75, 8)} and "5.00§" in printed and "failed on 2 items" in printed
    row = bench.summary().set_index("decoder").loc["mine"]
    assert (row["accuracy_change"], row["decoder_errors"]) == (-25, 2)
    marked = [line for line in main_table(sweep_results(bench.root)).lines if "§" in line]
    assert marked[0] == "5.00§" and not any(line.is_best for line in marked)
    diff = bench.call("diff", vanilla, mine).out
    assert "Lost (right only in A): 2" in diff and "B: failed, wrong" in diff


@pytest.mark.parametrize("error", [{"error": "Out of memory."}, {"by_decoder": False}])
def test_an_error_that_is_not_the_decoders_leaves_its_item_out(bench, error):
    write_sweep_run(bench.root, "mine", "mine", [1] * 8)
    fail_items(bench.root, "mine", 2, **error)
    printed, views = accuracies(bench)
    assert views == {(100, 6)} and "left 2 items without a score" in printed


def test_a_failure_that_was_mended_or_awaits_the_grader_gives_no_zero(bench):
    write_sweep_run(bench.root, "mine", "mine", [1] * 8)
    edit_log(bench.root, "mine", "errors", lambda _: [{"id": "item 0", "by_decoder": True}])
    assert bench.row()["accuracy"] == 100
    fail_items(bench.root, "mine", 1, by_decoder=True)
    edit_log(bench.root, "mine", "verdicts", lambda _: [])
    assert pd.isna(bench.row()["accuracy"])


def test_a_failure_gets_the_lowest_of_every_score(bench):
    write_sweep_run(bench.root, "mine", "mine", [1] * 4)
    scores = {"correct": None, "scores": {"coherence": 5, "strict": 100}}
    edit_log(bench.root, "mine", "verdicts", lambda lines: [line | scores for line in lines])
    fail_items(bench.root, "mine", 1, by_decoder=True)
    row = bench.row()
    assert (row["coherence"], row["strict"], pd.isna(row["accuracy"])) == (4, 75, True)
    assert sweep_results(bench.root).rows[0].values["accuracy"].value == 4


def test_no_view_counts_the_items_after_a_gap(bench):
    write_sweep_run(bench.root, "mine", "mine", [0, 1, 0, 0, 1, 1, 1, 1])
    edit_log(bench.root, "mine", "samples", lambda lines: lines[:4] + lines[5:])
    printed, views = accuracies(bench)
    assert views == {(25, 4)} and "leave out 3 answers" in printed


def test_a_score_that_waits_for_the_judge_is_marked_as_partial(tmp_path):
    write_sweep_run(tmp_path, "mine", "mine")
    edit_log(tmp_path, "mine", "verdicts", lambda lines: lines[:4])
    [marked] = [line for line in main_table(sweep_results(tmp_path)).lines if "†" in line]
    assert marked.startswith("100.0") and len(marked.items.keys) == 4


@pytest.mark.parametrize(
    ("sample", "rate"),
    [
        ({"ended": False}, 100),
        ({"ended": True, "answer_tokens": 32}, 0),
        ({"committed_tokens": 10}, 100),
        ({"committed_tokens": 11}, 0),
    ],
)
def test_an_answer_is_cut_off_if_no_end_token_was_seen(bench, sample, rate):
    write_sweep_run(bench.root, "mine", "mine", **sample)
    assert bench.row()["cut_off_rate"] == rate


def test_a_cell_is_measured_on_the_items_that_its_grid_asks_for(tmp_path):
    runs = {("T", "Base"): {"right": [1] * 8 + [0] * 20}}
    write_table(tmp_path, runs, accuracy_limit=8, speed_limit=4)
    edit_log(tmp_path, "T-Base", "samples", lambda lines: lines[:11])
    [row] = table_results(tmp_path).rows
    assert (row.status, row.values["accuracy"].value) == ("complete", 100)
    assert (row.facts["n"], row.facts["speed_n"]) == (8, 4) and "3 stored answers" in row.remarks[0]


@pytest.mark.parametrize(
    ("renamed", "size"), [(0, "8 items × 3 seeds"), (7, "24 answers to 15 items, from 3 seeds")]
)
def test_the_size_of_a_cell_with_several_seeds(tmp_path, renamed, size):
    for seed in range(3):
        manifest = {"config.seed": seed, "identity.conditions.seed": seed}
        write_sweep_run(tmp_path, f"seed{seed}", "mine", [1] * 8, manifest=manifest)

    def rename(lines):
        return [line | {"id": f"new {line['id']}"} for line in lines[:renamed]] + lines[renamed:]

    for log in ("items", "samples", "verdicts"):
        edit_log(tmp_path, "seed2", log, rename)
    assert size in main_table(sweep_results(tmp_path)).lines


def test_a_number_holds_the_items_that_it_was_computed_from(tmp_path):
    write_sweep_run(tmp_path, "vanilla", "vanilla", [1] * 4)
    write_sweep_run(tmp_path, "mine", "mine", [1] * 6)
    results = sweep_results(tmp_path)
    sizes = {metric: len(keys) for metric, keys in results.rows[1].keys.items()}
    assert [sizes[name] for name in ("accuracy", "tps", "accuracy_change", "r")] == [6, 6, 4, 4]
    lines = [line for line in paired_table(results).lines if isinstance(line, Marked)]
    [change] = [line for line in lines if line.startswith("+")]
    assert change.items.keys == {f"0/item {at}" for at in range(4)}


def test_the_column_that_compares_a_decoder_with_itself_says_so(tmp_path):
    write_table(tmp_path, {("T", "Base"): {"right": [1]}, ("T", "Ours"): {"right": [0]}})
    grid = read_grid(tmp_path / "ours-table1.grid.json")
    base, ours = grid.cells
    cells = [base, ours.model_copy(update={"speed_runs": base.speed_runs})]
    table = paired_table(measure(grid.model_copy(update={"cells": cells}), tmp_path))
    assert table.columns[-1].heading == "Differ from own batched run"
    assert "not with the baseline" in " ".join(table.notes)
    assert "stop_at_eos" not in table.protocol and "builtin:" not in table.protocol


def test_on_many_items_speeds_and_flip_rates_have_about_the_bootstraps_intervals(tmp_path):
    counts = np.random.default_rng(0).integers(1, 20, 200)

    def vary(log, *keys):
        def edit(lines):
            pairs = zip(lines, counts.tolist(), strict=True)
            return [line | dict.fromkeys(keys, count) for line, count in pairs]

        edit_log(tmp_path, "mine", log, edit)

    write_sweep_run(tmp_path, "vanilla", "vanilla", [1] * 200, passes=20)
    write_sweep_run(tmp_path, "mine", "mine", [1] * 200, trace={"pairs": 100})
    vary("samples", "passes", "seconds")
    vary("traces", "flips")
    low, high = stats.bootstrap([counts], np.mean, method="percentile", rng=0).confidence_interval
    mean = counts.mean()
    values = sweep_results(tmp_path).rows[1].values
    assert values["flip_rate"] == pytest.approx((mean, low, high), rel=0.02)
    assert values["tps"] == pytest.approx((10 / mean, 10 / high, 10 / low), rel=0.02)
    assert values["alpha"] == pytest.approx((20 / mean - 1, 20 / high - 1, 20 / low - 1), rel=0.03)


def test_the_fitted_alpha_of_two_items_lies_between_their_own_fits(tmp_path):
    two_blocks = {"blocks": [{}] * 2}
    native = write_sweep_run(tmp_path, "vanilla", "vanilla", [1, 1], passes=20, **two_blocks)
    mine = write_sweep_run(tmp_path, "mine", "mine", [1, 1], {"promote": True}, **two_blocks)
    edit_log(tmp_path, "mine", "samples", lambda s: [s[0] | {"passes": 14}, s[1] | {"passes": 18}])
    # The baseline takes 10 passes for a block, so two blocks take 10 + (10 - 10 alpha).
    pairing = Pairing(RunData.read(RunFolder(mine)), RunData.read(RunFolder(native)))
    alpha = pairing.measure(MEASURES["alpha_fit"]).contrast.estimate
    assert alpha.value == pytest.approx(0.4)
    assert alpha.low < 0.2 and alpha.high > 0.6
