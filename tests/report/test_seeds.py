"""pass_at_k.csv, from runs that differ only in seed."""

import pandas as pd
import pytest
from made_up_runs import edit_log, fail_items, write_sweep_run

from dllm_bench.metrics.tables.results import measure
from dllm_bench.report.seeds import write_seeds
from dllm_bench.report.summary import readable_runs
from dllm_bench.report.writing import find_grids

# Each seed's answers to four items. The right answer is "a".
ANSWERS = ["aaxx", "axxy", "aaaz"]


def write_seed(root, seed, answers, data_seed=0, **sample):
    name = f"seed{seed}"
    seeds = {"config.seed": seed, "identity.conditions.seed": seed}
    seeds["identity.conditions.data_seed"] = data_seed
    write_sweep_run(root, name, "vanilla", [a == "a" for a in answers], manifest=seeds, **sample)

    def with_answers(field):
        return lambda lines: [line | {field: a} for line, a in zip(lines, answers, strict=True)]

    edit_log(root, name, "verdicts", with_answers("extracted"))
    edit_log(root, name, "samples", with_answers("text"))
    edit_log(root, name, "items", lambda lines: [x | {"prompt": f"{data_seed}"} for x in lines])


@pytest.fixture
def section(tmp_path, monkeypatch):
    def written():
        monkeypatch.setattr("dllm_bench.report.seeds.write_seeds_figure", lambda *_: None)
        grids, _ = find_grids(tmp_path, readable_runs(tmp_path)[0])
        return write_seeds(tmp_path, [measure(*grid) for grid in grids])

    return written


def test_the_report_has_a_row_for_each_k_and_a_figure(bench, no_figures):
    for seed, answers in enumerate(ANSWERS):
        write_seed(bench.root, seed, answers)
    outcome = bench.call("report", bench.root)
    assert outcome.status == 0 and "Majority vote of k" in outcome.out
    rows = pd.read_csv(bench.root / "pass_at_k.csv")
    assert rows["k"].tolist() == [1, 2, 3]
    assert rows["pass_at_k"].tolist() == pytest.approx([50, 200 / 3, 75])
    assert rows["majority_vote"].tolist() == pytest.approx([50, 50, 50])
    [cell] = pd.read_csv(bench.root / "tables/sweep.csv").itertuples()
    assert rows.loc[0, "pass_at_k_low"] == pytest.approx(cell.accuracy_low)
    assert (bench.root / "figures/pass_at_k.png").exists()
    assert "Accuracy against the number of samples" in (bench.root / "report.html").read_text()


def test_seeds_that_drew_their_own_items_are_told_of_data_seed(bench, no_figures):
    for seed, answers in enumerate(ANSWERS):
        write_seed(bench.root, seed, answers, data_seed=seed)
    assert "data_seed=0" in bench.call("report", bench.root).out
    assert "data_seed=0" in (bench.root / "report.html").read_text()
    assert not (bench.root / "pass_at_k.csv").exists()


def test_seeds_from_two_machines_are_pooled_and_a_stray_one_is_named(tmp_path, section):
    write_seed(tmp_path, 0, ANSWERS[0], device="A100")
    write_seed(tmp_path, 1, ANSWERS[1], device="H100")
    write_seed(tmp_path, 7, ANSWERS[2], data_seed=7)
    [note] = section().table.notes
    assert "seeds 7 drew" in note
    assert pd.read_csv(tmp_path / "pass_at_k.csv")["pass_at_k"].tolist() == [37.5, 50]


def test_a_failed_item_is_wrong_and_one_that_a_seed_lacks_is_left_out(tmp_path, section):
    write_seed(tmp_path, 0, "aaaa")
    write_seed(tmp_path, 1, "aa")
    fail_items(tmp_path, "seed1", 1, by_decoder=True)
    [note] = section().table.notes
    assert "leaves out 2 items" in note
    rows = pd.read_csv(tmp_path / "pass_at_k.csv")
    assert rows["pass_at_k"].tolist() == rows["majority_vote"].tolist() == [75, 100]


def test_seeds_that_do_not_sample_are_told_so(tmp_path, section):
    write_seed(tmp_path, 0, "ax")
    assert section() is None
    write_seed(tmp_path, 1, "ax")
    assert "decoder.temperature" in section().table.notes[0]
