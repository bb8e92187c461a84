"""From stored runs to claims.csv."""

import math

import pandas as pd
import pytest
from made_up_runs import edit_log, fail_items, write_table
from scipy import stats

from dllm_bench.metrics.claims.layout import Claim, ClaimTest, PaperClaims
from dllm_bench.metrics.tables.grid import Departure
from dllm_bench.report.claims import write_claims

RIGHT = [1, 0] * 200


def write_runs(root, seconds=(1.0, 1.0), **keywords):
    """On two tasks, Ours has the answers of Base. It takes `seconds`, and Base takes 2."""
    runs = {}
    for task, own in zip("AB", seconds, strict=True):
        runs[task, "Base"] = {"right": RIGHT, "seconds": 2.0}
        runs[task, "Ours"] = {"right": RIGHT, "seconds": own}
    write_table(root, runs, **keywords)


def verdict(root, **test):
    usual = {"table": "ours-table1", "metric": "tps", "method": "Ours", "against": "Base"}
    test = ClaimTest(**usual | {"models": ["M"], "tasks": ["A", "B"]} | test)
    claim = Claim(claim="It is so", published="twice", tests=[test])
    PaperClaims(paper="ours", claims=[claim]).save(root)
    [row], _ = write_claims(root)
    return row


def test_the_report_has_the_verdict_and_its_evidence(bench):
    write_runs(bench.root, seconds=(1.0, 1.6))
    verdict(bench.root, above=1)
    (bench.root / "claims.csv").unlink()
    assert bench.call("report", bench.root).status == 0
    [row] = pd.read_csv(bench.root / "claims.csv").to_dict("records")
    words = {"paper": "ours", "claim": "It is so", "verdict": "holds", "published": "twice"}
    assert words.items() <= row.items()
    # The items agree exactly, so the error is that of the two unusual items alone.
    factor = math.exp(stats.t.ppf(0.975, 399) * math.sqrt(2) * 0.4 / 400)
    numbers = [row[key] for key in ("estimate", "low", "high", "items", "comparisons_held")]
    assert numbers == pytest.approx([1.25, 1.25 / factor, 1.25 * factor, 400, 2])
    each = pd.read_csv(bench.root / "tables/claim-comparisons.csv")
    assert each["estimate"].tolist() == pytest.approx([1.25, 2])
    assert "It is so" in (bench.root / "report.html").read_text()


@pytest.mark.parametrize(
    ("test", "expected", "estimate"),
    [
        ({"above": 1}, "fails", 0.8),
        ({"above": 1, "over": "mean"}, "holds", 1.6**0.5),
        ({"above": 0.8}, "undecided", 0.8),
        ({"above": 0.5, "below": 1.5}, "fails", 2),
        ({"against": None, "above": 3.9}, "holds", 4),
        ({"against": None, "metric": "speedup", "below": 2.1}, "holds", 2),
        ({"against": None, "metric": "break_even_margin", "above": 0}, "fails", -0.25),
        ({"metric": "accuracy", "above": -2, "below": 2}, "holds", 0),
        ({"metric": "accuracy", "above": 0}, "undecided", 0),
    ],
)
def test_the_least_favourable_comparison_decides(tmp_path, test, expected, estimate):
    write_runs(tmp_path, seconds=(1.0, 2.5))
    row = verdict(tmp_path, **test)
    assert (row.verdict, row.estimate) == (expected, pytest.approx(estimate))


@pytest.mark.parametrize(
    ("metric", "ours", "estimate"),
    [
        ("passes", {"passes": 18}, 2),
        ("tpf", {"passes": 18}, 0.5),
        ("decoder_overhead", {"decode_seconds": 1.06}, 6),
        ("delay", {"trace": {"delays": [1, 0, 3]}}, 1.5 - 0.5),
        ("flip_rate_canvas", {"trace": {"canvas_flips": 25}}, 25),
    ],
)
def test_each_kind_of_count_is_compared(tmp_path, metric, ours, estimate):
    base = {"right": RIGHT[:20], "trace": {"delays": [1, 1]}}
    ours = base | ours | {"trace": base["trace"] | ours.get("trace", {})}
    write_table(tmp_path, {("A", "Base"): base, ("A", "Ours"): ours})
    row = verdict(tmp_path, metric=metric, tasks=["A"], above=estimate / 2)
    assert (row.verdict, row.estimate) == ("holds", pytest.approx(estimate))


def test_a_table_of_denoising_time_compares_that(tmp_path):
    ours = {"right": RIGHT, "decode_seconds": 0.25}
    write_table(
        tmp_path, {("A", "Base"): {"right": RIGHT}, ("A", "Ours"): ours}, denoising_only=True
    )
    assert verdict(tmp_path, tasks=["A"], above=1).estimate == pytest.approx(4)


def changed_samples(**change):
    return lambda root: edit_log(root, "B-Ours", "samples", lambda old: [s | change for s in old])


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda root: edit_log(root, "B-Ours", "samples", lambda _: []), "not been run (M on B)"),
        (lambda root: edit_log(root, "B-Ours", "samples", lambda s: s[:7] + s[8:]), "at least 8"),
        (lambda root: fail_items(root, "B-Ours", 41), "more than a tenth"),
        (changed_samples(device="another GPU"), "different devices (another GPU against"),
        (changed_samples(prompt_hash="another"), "prompts differ"),
        (changed_samples(timing_id="later"), "not timed in turn"),
        (changed_samples(release="the next"), "different releases"),
        (changed_samples(answer_tokens=0), "not defined"),
    ],
)
def test_with_a_gap_a_claim_can_fail_but_cannot_hold(tmp_path, damage, reason):
    write_runs(tmp_path)
    damage(tmp_path)
    row = verdict(tmp_path, above=1)
    assert row.verdict == "undecided" and reason in row.reason
    assert verdict(tmp_path, below=1).verdict == "fails"
    assert verdict(tmp_path, below=1, over="mean").verdict == "undecided"


def test_answers_that_wait_for_a_grader_still_have_their_speed(tmp_path):
    write_runs(tmp_path)
    edit_log(tmp_path, "B-Ours", "verdicts", lambda old: [v | {"error": "no judge"} for v in old])
    assert verdict(tmp_path, above=1).verdict == "holds"
    assert verdict(tmp_path, metric="accuracy", above=-2).verdict == "undecided"


def test_a_claim_on_time_rests_on_the_items_timed_in_turn_alone(tmp_path):
    def apart_and_slow(lines):
        return lines[:10] + [line | {"timing_id": "later", "seconds": 9.0} for line in lines[10:]]

    write_runs(tmp_path)
    edit_log(tmp_path, "B-Ours", "samples", apart_and_slow)
    row = verdict(tmp_path, tasks=["B"], above=1)
    assert (row.verdict, row.estimate, row.items) == ("holds", pytest.approx(2), 10)
    [measured] = row.measured
    assert measured.behind[0].keys == {f"0/item {at}" for at in range(10)}
    assert verdict(tmp_path, metric="tpf", tasks=["B"], above=0.5).items == 400


def test_a_claim_counts_a_decoders_failures_as_wrong(tmp_path):
    write_runs(tmp_path)
    fail_items(tmp_path, "B-Ours", 100, by_decoder=True)
    row = verdict(tmp_path, metric="accuracy", above=-2)
    assert (row.verdict, row.estimate, row.items) == ("fails", pytest.approx(-12.5), 400)
    assert verdict(tmp_path, tasks=["B"], above=1).verdict == "undecided"


def test_a_claim_does_not_compare_two_graders(tmp_path):
    write_runs(tmp_path)
    edit_log(tmp_path, "B-Ours", "verdicts", lambda old: [v | {"grader": "mine"} for v in old])
    row = verdict(tmp_path, metric="accuracy", above=-2)
    assert row.verdict == "undecided" and "dllm-bench regrade" in row.reason


@pytest.mark.parametrize("sizes", [(1, 1, 1), (1, 7, 3), (2, 1, 1)])
@pytest.mark.parametrize(("bound", "worst"), [({"above": 1}, 2.36), ({"below": 9}, 5.41)])
def test_the_least_favourable_estimate_is_the_nearest_to_the_bound(tmp_path, sizes, bound, worst):
    runs = {}
    for task, size, speedup in zip("ABC", sizes, (5.41, 3.30, 2.36), strict=True):
        runs[task, "Base"] = {"right": [1] * size, "seconds": speedup}
        runs[task, "Ours"] = {"right": [1] * size}
    write_table(tmp_path, runs)
    assert verdict(tmp_path, tasks=["B", "A", "C"], **bound).estimate == pytest.approx(worst)


def test_an_interval_stays_within_the_possible_values(tmp_path):
    write_table(tmp_path, {("A", "Base"): {"right": [1, 0]}, ("A", "Ours"): {"right": [0, 0]}})
    row = verdict(tmp_path, metric="accuracy", tasks=["A"], above=-2)
    assert (row.verdict, row.estimate, row.low, row.high) == ("undecided", -50, -100, 100)


def test_a_verdict_says_which_models_it_is_about_and_what_weakens_it(tmp_path):
    write_runs(tmp_path)
    assert verdict(tmp_path, above=1).about == "the paper's models"
    substituted = [Departure.SUBSTITUTED_MODEL]
    write_runs(tmp_path, departures=substituted, unlike=["gen_length is not the paper's"])
    row = verdict(tmp_path, above=1)
    assert (row.about, row.side_by_side) == ("substituted models", True)
    assert "gen_length is not the paper's" in row.caveats


def test_a_missing_table_and_a_damaged_file_of_claims_are_named(bench):
    write_runs(bench.root)
    assert "add table=long-runs" in verdict(bench.root, table="ours-long-runs", above=1).reason
    (bench.root / "theirs.claims.json").write_text("{")
    outcome = bench.call("report", bench.root)
    assert outcome.status == 1 and "theirs.claims.json is damaged" in outcome.err
    assert pd.read_csv(bench.root / "claims.csv")["paper"].tolist() == ["ours"]
