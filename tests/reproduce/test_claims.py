"""The claims in a paper's file."""

import json

import pandas as pd
import pytest
from reproducing import reproduce

from dllm_bench.config.groups import user_configs
from dllm_bench.config.sweep import resolve_runs
from dllm_bench.errors import ConfigError
from dllm_bench.graders.choice import chosen_letter
from dllm_bench.reproduce.claims import ClaimsReader, check_claims
from dllm_bench.reproduce.papers import ReproduceOptions

FEWER_PASSES = {"metric": "passes", "method": "Fast", "against": "baseline", "below": 1}


def write_paper(folder, claims, **table):
    table |= {"title": "Ours", "set": {"protocol": "tiny"}, "columns": ["accuracy"]}
    table |= {"models": {"M": "tiny_masked"}, "tasks": {"T": {"task": "sudoku"}}}
    table["methods"] = {"Slow": {"decoder": "vanilla"}, "Fast": {"decoder": "fast_dllm"}}
    (folder / "paper").mkdir()
    (folder / "paper/ours.yaml").write_text(json.dumps({"table1": table, "claims": claims}))


@pytest.mark.parametrize("scale", ["full", "tiny"])
@pytest.mark.parametrize(("paper", "count"), [("eb_decode", 9), ("lsp", 9), ("oba", 10)])
def test_each_paper_has_its_claims_with_their_published_figures(paper, count, scale):
    claims = ClaimsReader(paper, ReproduceOptions.parse([f"scale={scale}"])).read().claims
    assert len(claims) == count and all(claim.published for claim in claims)


def test_stories_count_for_the_judges_score_and_not_for_accuracy():
    claims = ClaimsReader("lsp", ReproduceOptions.parse([])).read().claims
    tests = {
        test.metric: test for claim in claims[:6] for test in claim.tests if "table1" in test.table
    }
    sizes = {metric: len(test.tasks) for metric, test in tests.items()}
    assert sizes == {"tps": 14, "accuracy": 12, "judge_score": 2}


def test_only_a_limit_that_the_user_or_the_file_sets_binds_a_claim():
    def limits(*overrides):
        claims = ClaimsReader("eb_decode", ReproduceOptions.parse(list(overrides))).read().claims
        return {test.kind.value: test.limit for claim in claims for test in claim.tests}

    assert limits() == {"timed": None, "scored": None, "traced": None}
    assert limits("speed_items=20", "trace_items=4") == {"timed": 20, "scored": None, "traced": 4}


def test_obas_mmlu_asks_for_reasoning_and_reads_the_letter_after_it():
    [spec] = resolve_runs(["model=diffusion_gemma", "decoder=oba", "task=mmlu"])
    assert "step by step" in spec.task.choice_instruction and spec.settings.gen_length == 4096
    response = "A. Mars is red, so no.\nB. Venus is hot.\nC. It has rings.\n\nThe answer is **C**."
    assert chosen_letter(response, {"A": "Mars", "B": "Venus", "C": "Saturn"}) == "C"


def test_oba_at_tiny_scale_ends_with_ten_verdicts_on_the_toy_models(bench, no_figures):
    few = ["limit=2", "seed=0", "trace_items=0", "table=all", "model.device=cpu"]
    outcome = reproduce(bench, "paper=oba", "scale=tiny", *few)
    assert outcome.status == 0, outcome.err
    claims = pd.read_csv(bench.root / "claims.csv")
    labels = claims[["paper", "verdict", "about"]].to_numpy().tolist()
    assert labels == [["oba", "undecided", "the toy models"]] * 10
    assert claims[["estimate", "published"]].notna().all(axis=None)
    screen = outcome.out.partition("The papers' claims")[2].splitlines()[1:12]
    assert screen[0] == "oba, on the toy models: 10 undecided"
    assert all(line.split()[0] == "undecided" and "raise limit=" in line for line in screen[1:])


def test_a_users_paper_gets_verdicts(bench, tmp_path, no_figures):
    claims = [
        {"claim": "Fewer passes", "published": 0.5, "tests": [FEWER_PASSES]},
        {"claim": "More passes", "tests": [FEWER_PASSES | {"below": None, "above": 1}]},
        {"claim": "As good", "tests": [{"metric": "accuracy", "method": "Fast", "above": 90}]},
    ]
    write_paper(tmp_path, claims)
    few = ["limit=8", "trace_items=0", "model.device=cpu"]
    outcome = reproduce(bench, "-cd", tmp_path, "paper=ours", *few)
    assert outcome.status == 0, outcome.err
    rows = pd.read_csv(bench.root / "claims.csv")
    assert rows["verdict"].tolist() == ["holds", "fails", "undecided"]
    passes = pd.read_csv(bench.root / "tables/ours-table1.csv")["passes"]
    assert rows["estimate"][0] == pytest.approx(passes[1] / passes[0])
    assert rows["low"][0] < rows["estimate"][0] < rows["high"][0] and rows["published"][0] == 0.5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"metric": "pases"}, "Unknown measure 'pases'. Did you mean passes"),
        ({"method": "Quick"}, "Unknown method 'Quick'"),
        ({"against": "Slo"}, "Unknown method 'Slo'"),
        ({"table": "table2"}, "Unknown table 'table2'"),
        ({"models": ["N"]}, "Unknown model 'N'"),
        ({"tasks": ["U"]}, "Unknown task 'U'"),
        ({"tasks": []}, "tasks"),
        ({"abov": 1}, "Did you mean tests.above"),
        ({"over": "all"}, "'each' or 'mean'"),
        ({"below": None}, "needs a bound"),
        ({"above": 2}, "`above` must be less than `below`"),
        ({"below": 0}, "passes is compared as a ratio"),
        ({"metric": "same_as_baseline", "against": None, "below": None, "above": 100}, "tolerance"),
        ({"method": "Slow"}, "compares Slow with itself"),
        ({"metric": "judge_score"}, "needs tasks that have the metric judge_score"),
    ],
)
def test_a_bad_claim_is_refused_by_name(tmp_path, change, message):
    good, bad = FEWER_PASSES, FEWER_PASSES | change
    write_paper(tmp_path, [{"claim": "A", "tests": [good]}, {"claim": "B", "tests": [good, bad]}])
    with user_configs(str(tmp_path)), pytest.raises(ConfigError) as refusal:
        check_claims(ReproduceOptions.parse(["paper=ours"]))
    assert "In claim 2 of paper/ours.yaml" in str(refusal.value) and message in str(refusal.value)


@pytest.mark.parametrize(
    ("claims", "message"),
    [
        ({"claim": "A"}, "`claims` must be a list"),
        ([{"claim": "A"}], "claims.tests is required"),
        ([{"claim": "A", "tests": [FEWER_PASSES | {"tasks": ["T"]}]}], "`tiny:` gives its labels"),
    ],
)
def test_a_bad_claim_stops_the_command_before_any_work(bench, tmp_path, claims, message):
    write_paper(tmp_path, claims, tiny={"tasks": {"Toy": {"task": "countdown"}}})
    outcome = reproduce(bench, "-cd", tmp_path, "paper=ours", "scale=tiny", "limit=1")
    assert (outcome.status, message in outcome.err) == (2, True), outcome.err
    assert not bench.root.exists()
