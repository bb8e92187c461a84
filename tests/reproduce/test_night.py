"""The scheduler on real runs of a user's paper, and the forecast of a night."""

import json
from statistics import fmean

import pandas as pd
import pytest
from commandline import read_jsonl
from reproducing import SMALL_ROUTERS, reproduce, table

from dllm_bench.config.groups import user_configs
from dllm_bench.reproduce.cells import plan_tables
from dllm_bench.reproduce.forecast.text import forecast_text
from dllm_bench.reproduce.papers import ReproduceOptions
from scripts.simulate_night import night_plan, simulate

METHODS = {
    "Slow": {"decoder": "vanilla"},
    "Fast": {"decoder": "vanilla", "decoder.tokens_per_step": 2},
    "Same": {"decoder": "fast_dllm", "decoder.threshold": 1.0},
}
TABLE = {
    "title": "Ours",
    "set": {"protocol": "tiny", "gen_length": 2},
    "models": {"M": "tiny_masked"},
    "tasks": {"T": {"task": "sudoku"}},
    "methods": METHODS,
    "columns": ["accuracy", "speedup"],
}
CLEAR = {"metric": "passes", "method": "Fast", "against": "Slow", "below": 0.9}
ON_THE_BOUND = {"metric": "passes", "method": "Same", "against": "Slow", "below": 1}


def write_paper(folder, tests, **tables):
    claims = [{"claim": f"Claim {index}", "tests": [test]} for index, test in enumerate(tests)]
    (folder / "paper").mkdir()
    (folder / "paper/ours.yaml").write_text(json.dumps(tables | {"claims": claims}))
    return ["-cd", folder, "paper=ours", "model.device=cpu"]


def lines_by_method(root, grid, file):
    cells = json.loads((root / f"ours-{grid}.grid.json").read_text())["cells"]
    paths = {cell["method"]: root / cell["speed_runs"][0] / file for cell in cells}
    return {method: len(read_jsonl(path)) if path.exists() else 0 for method, path in paths.items()}


@pytest.mark.parametrize(("limits", "timed"), [([], 66), (["speed_items=9"], 9)])
def test_the_timed_items_give_way_to_an_open_claim_unless_the_user_set_them(
    bench, tmp_path, no_figures, limits, timed
):
    command = write_paper(tmp_path, [CLEAR, ON_THE_BOUND], table1=TABLE)
    outcome = reproduce(bench, *command, "limit=66", "trace_items=0", *limits)
    assert outcome.status == 0, outcome.err
    stored = lines_by_method(bench.root, "table1", "samples.jsonl")
    assert stored == {"Slow": timed, "Fast": min(timed, 64), "Same": timed}
    rows = table(bench.root, "ours-table1")
    assert set(rows["status"]) == {"complete"} and set(rows["speed_n"]) == {min(timed, 64)}
    assert pd.read_csv(bench.root / "claims.csv")["verdict"].tolist() == ["holds", "undecided"]
    assert outcome.out.index("Claim 0") < outcome.out.rindex("Ours")  # the verdicts come first


def test_an_ablation_that_was_not_asked_for_gets_only_what_its_claim_needs(
    bench, tmp_path, no_figures
):
    delay = {"table": "more", "metric": "delay", "method": "Same", "against": "Slow", "below": 0}
    main = TABLE | {"methods": {"Slow": METHODS["Slow"]}}
    command = write_paper(tmp_path, [delay], table1=main, more=TABLE)
    outcome = reproduce(bench, *command, "limit=10")
    assert outcome.status == 0, outcome.err
    assert lines_by_method(bench.root, "more", "traces.jsonl") == {"Slow": 10, "Same": 10}
    assert table(bench.root, "ours-more")["n"].tolist() == [10, 4]


def test_a_budget_too_small_for_the_recipe_fills_the_routed_rows(bench, no_figures):
    command = ["paper=eb_decode", "scale=tiny", "task=sudoku", "decoder=eb_decode", "limit=4"]
    command += ["gen_length=8", "model.device=cpu", *SMALL_ROUTERS, "routers.lps_prompts=500"]
    outcome = reproduce(bench, *command, "hours=1e-9")
    assert outcome.status == 0, outcome.err
    assert table(bench.root, "eb_decode-table1-tiny")["n"].tolist() == [4, 4, 4]
    assert "provisional" in (bench.root / "tables/eb_decode-table1-tiny.md").read_text("utf-8")


def test_the_forecast_of_a_users_paper(tmp_path):
    published = {"T": {"Slow": [[70, 1]], "Fast": [[70, 2]]}}
    accuracy = {"metric": "accuracy", "method": "Fast", "against": "Slow", "above": -0.1}
    tests = [CLEAR, accuracy, ON_THE_BOUND]
    write_paper(tmp_path, tests, table1=TABLE | {"published": published})
    with user_configs(str(tmp_path)):
        options = ReproduceOptions.parse(["paper=ours", "hours=1", "limit=100"])
        text = forecast_text(plan_tables(options), options, gpus=2)
    lines = {line.split("  ")[0]: line for line in text.replace("ours     ", "").splitlines()}
    assert "for hours=1 on 2 H100s" in text and "100 / 64" in lines["M"]
    assert "likely: holds" in lines["Claim 0"]
    assert "unlikely" in lines["Claim 1"]
    assert "no published figure" in lines["Claim 2"]


def test_a_forecast_starts_from_what_is_stored(bench, tmp_path, no_figures):
    command = write_paper(tmp_path, [], table1=TABLE)
    assert reproduce(bench, *command, "limit=6", "trace_items=0").status == 0
    forecast = reproduce(bench, *command, "limit=6", "hours=1e-9", "gpus=1", "--dry-run").out
    assert forecast.count("6 / 6") == 3 and f"from the items in {bench.root}" in forecast


@pytest.mark.parametrize(("gpus", "decided", "floor"), [(8, 11.5, (16, 4)), (1, 6, (8, 2))])
def test_simulated_nights_fill_table_1_and_decide_claims(gpus, decided, floor):
    nights = [simulate(night_plan(), hours=8, gpus=gpus, seed=seed) for seed in range(3)]
    assert fmean(night.main_decided for night in nights) >= decided
    for night in nights:
        assert night.fewest_scored >= floor[0] and night.fewest_timed >= floor[1]
        assert night.gpu_hours <= 8 * gpus
        assert (night.routers_share == 1) == (gpus == 8)
