"""From stored runs to claims.csv."""

import json
import math
from dataclasses import replace

import pandas as pd
import pytest
from commandline import read_jsonl
from made_up_runs import edit_log, fail_items, write_table
from scipy import stats

from dllm_bench.metrics.claims.layout import CellCost, Claim, ClaimTest, PaperClaims
from dllm_bench.metrics.tables.grid import Departure, read_grid
from dllm_bench.metrics.tables.results import measure
from dllm_bench.metrics.tables.verdicts import verdict_on
from dllm_bench.report.claims import write_claims
from dllm_bench.report.claims_screen import verdict_screen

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


def set_in_manifest(root, run, **values):
    [file] = root.glob(f"runs/*/{run}/run.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | values))


def keep_items(root, count):
    for run in ("A-Ours", "B-Ours"):
        edit_log(root, run, "samples", lambda lines: lines[:count])


def test_the_first_decision_stays_and_later_data_against_it_are_flagged(tmp_path):
    def slow_later(lines):
        return lines[:8] + [line | {"seconds": 4.0} for line in lines[8:]]

    write_runs(tmp_path)
    assert not verdict(tmp_path, above=1).contradicted
    edit_log(tmp_path, "B-Ours", "samples", slow_later)
    row = verdict(tmp_path, above=1)
    assert (row.verdict, row.decided_at, row.items) == ("holds", 8, 400)
    assert row.estimate < 1 and "later data contradict" in row.caveats
    assert "later data disagree" in verdict_screen([row])


def test_a_verdict_beside_an_interval_that_would_not_give_it_is_explained(tmp_path):
    def noisy_later(lines):
        later = [line | {"seconds": 1 + 2 * (at % 2)} for at, line in enumerate(lines[8:])]
        return lines[:8] + later

    write_runs(tmp_path)
    assert "later data" not in verdict_screen([verdict(tmp_path, above=1)])
    edit_log(tmp_path, "B-Ours", "samples", noisy_later)
    row = verdict(tmp_path, above=1)
    assert row.verdict == "holds" and row.low < 1 < row.estimate
    assert "later data are less clear" in verdict_screen([row])


def test_neither_a_second_timing_nor_later_errors_undo_a_verdict(tmp_path):
    write_runs(tmp_path)
    for run, seconds in (("B-Base", 1.0), ("B-Ours", 2.0)):
        samples = read_jsonl(tmp_path / "runs/ours-table1" / run / "samples.jsonl")
        again = [line | {"timing_id": "again", "seconds": seconds} for line in samples]
        edit_log(tmp_path, run, "timings", lambda _, again=again: again)
    edit_log(tmp_path, "A-Ours", "samples", lambda lines: lines[:300])
    edit_log(tmp_path, "A-Ours", "errors", lambda _: [{"id": f"item {n}"} for n in range(300, 400)])
    row = verdict(tmp_path, above=1)
    assert (row.verdict, row.estimate, row.contradicted) == ("holds", pytest.approx(0.5), True)
    assert "more than a tenth" in row.caveats


def test_a_claim_has_its_tables_interval_but_waits_for_a_rung(tmp_path):
    write_runs(tmp_path, seconds=(1.0, 1.8))
    keep_items(tmp_path, 15)
    row = verdict(tmp_path, tasks=["B"], above=1)
    in_table = measure(read_grid(tmp_path / "ours-table1.grid.json"), tmp_path).rows[3]
    assert (row.estimate, row.low, row.high) == pytest.approx(in_table.values["speedup"])
    assert row.verdict == "undecided" and row.low > 1 and "a rung needs" in row.reason


def test_a_claim_reads_past_a_tables_limit_but_not_past_the_users(tmp_path):
    write_runs(tmp_path, seconds=(1.0, 1.98), speed_limit=16)
    assert verdict(tmp_path, above=1).decided_at == 256
    row = verdict(tmp_path, above=1, limit=16)
    assert (row.verdict, row.items, row.brief_outlook) == ("undecided", 16, "raise speed_items=")


def test_with_provisional_routers_a_claim_and_a_cell_may_agree_but_not_fail(tmp_path):
    write_runs(tmp_path, published={"speedup": 9})
    set_in_manifest(tmp_path, "B-Ours", provisional=0.2)
    row = verdict(tmp_path, above=1)
    assert row.verdict == "holds" and "provisional" in row.caveats
    assert "with provisional routers" in verdict_screen([row])
    row = verdict(tmp_path, tasks=["B"], above=3)
    assert row.verdict == "undecided" and "the rest of the routers' recipe" in row.outlook
    row = verdict(tmp_path, above=3)  # the other task has no routers
    assert (row.verdict, row.provisional, row.caveats) == ("fails", None, "")
    rows = measure(read_grid(tmp_path / "ours-table1.grid.json"), tmp_path).rows
    assert [verdict_on(row, "speedup").word for row in rows[1::2]] == ["differs", "undecided"]


def test_the_outlook_names_the_hours_to_the_rung_that_should_decide(tmp_path):
    runs = {("A", "Base"): {"seconds": 600.0}, ("A", "Ours"): {"seconds": 500.0}}
    write_table(tmp_path, {key: {"right": RIGHT} | run for key, run in runs.items()})
    edit_log(tmp_path, "A-Ours", "samples", lambda lines: lines[:8])
    row = verdict(tmp_path, tasks=["A"], above=1)
    # An error of 0.071 on 8 items is 0.035 on 32, the first rung where 1.2 clears t = 3.4 of them.
    assert row.outlook.startswith(f"about {24 * 1100 / 3600:.1f} more hours on one device")


def test_cells_that_have_not_begun_are_priced_by_the_stored_costs(tmp_path):
    labels = {"table": "ours-table1", "models": ["M"], "tasks": ["A"], "against": "Base"}
    claim = Claim(claim="So", tests=[ClaimTest(metric="tps", method="Ours", above=1, **labels)])
    cost = {"items": 100, "seconds": {"timed": 18}, "training_seconds": 7200}
    costs = [CellCost(cell=("ours-table1", "M", "A", name), **cost) for name in ("Base", "Ours")]
    PaperClaims(paper="ours", claims=[claim], costs=costs).save(tmp_path)
    [row], _ = write_claims(tmp_path)
    assert row.brief_outlook == "needs 3 hours"


def test_with_no_items_left_the_outlook_advises_no_hours(tmp_path):
    write_runs(tmp_path)
    row = verdict(tmp_path, metric="accuracy", above=-0.5)
    assert row.outlook == (
        f"these benchmarks are too small to tell; a loss of more than {-row.low:.3g} points is "
        "ruled out"
    )
    assert pd.read_csv(tmp_path / "claims.csv")["outlook"].tolist() == [row.outlook]


@pytest.mark.parametrize(
    ("items", "differing", "expected"),
    [(8, 0, "undecided"), (256, 0, "holds"), (256, 1, "undecided"), (16, 4, "fails")],
)
def test_lossless_takes_many_equal_answers(tmp_path, items, differing, expected):
    def change(lines):
        return [line | {"token_ids": [7] * 10} for line in lines[:differing]] + lines[differing:]

    write_table(tmp_path, {("A", method): {"right": [1] * items} for method in ("Base", "Ours")})
    edit_log(tmp_path, "A-Ours", "samples", change)
    row = verdict(tmp_path, metric="same_as_baseline", against=None, tasks=["A"], above=98)
    assert (row.verdict, row.estimate) == (expected, 100 * (1 - differing / items))


def test_imported_answers_get_a_verdict_on_their_accuracy_but_none_on_time(tmp_path):
    write_runs(tmp_path)
    set_in_manifest(tmp_path, "B-Ours", imported={"file": "theirs.jsonl"})
    assert verdict(tmp_path, metric="accuracy", above=-2).verdict == "holds"
    for bound in ({"above": 1}, {"below": 1}):
        row = verdict(tmp_path, tasks=["B"], **bound)
        assert (row.verdict, row.estimate) == ("undecided", None) and "imported" in row.outlook


def test_the_screen_has_one_line_for_each_claim_whatever_its_text(tmp_path):
    write_runs(tmp_path)
    rows = [replace(verdict(tmp_path, above=1), claim="It is\nso"), verdict(tmp_path, above=3)]
    assert verdict_screen(rows).splitlines()[:4] == [
        "The papers' claims: 1 holds, 1 fails",
        "ours: 1 holds, 1 fails",
        "  holds  It is so  2.00 [1.99, 2.01]",
        "  fails  It is so  2.00 [1.99, 2.01]",
    ]


def test_a_claim_that_can_hardly_be_decided_gets_its_chance(tmp_path):
    write_runs(tmp_path)
    keep_items(tmp_path, 380)
    row = verdict(tmp_path, metric="accuracy", above=-0.1)
    assert row.brief_outlook == "0% chance of a verdict"
    assert "probably too small" in row.outlook and "a loss of more than" in row.outlook
