"""The rule that decides claims, and how often it is wrong."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from dllm_bench.metrics.claims.layout import Claim, ClaimTest
from dllm_bench.metrics.claims.rungs import (
    EARLY_TAIL,
    LAST_STEPS,
    LAST_TAIL,
    RUNGS,
    TaskItems,
    claim_standing,
)
from dllm_bench.metrics.contrasts import Contrast, contrast, mean_contrast
from dllm_bench.metrics.decisions import Comparison
from dllm_bench.metrics.definitions import MEASURES
from dllm_bench.metrics.measure import Scale
from scripts.simulate_claims import SCENARIOS, measure, verdict_shares


def known(centre, error=1.0, items=1000):
    return Contrast(centre, error, items - 1, items, Scale())


def test_the_error_is_the_paired_one_with_four_unusual_items_more():
    ours, theirs = np.random.default_rng(0).integers(3, 6, (2, 50)).astype(float)
    sides = ({"score": side, "answers": np.ones(50)} for side in (ours, theirs))
    found = contrast(MEASURES["judge_score"], *sides)
    assert found.value == pytest.approx(np.mean(ours - theirs))
    assert found.error**2 == pytest.approx(stats.sem(ours - theirs) ** 2 + 4 * (4 / 50) ** 2)


def test_errors_add_up_in_full_only_within_one_data_set():
    parts = [known(1, 3), known(3, 4)]
    assert mean_contrast(parts, "ab").error == 2.5
    assert mean_contrast(parts, "aa").error == 3.5


def standing(*tasks, metric="judge_score", over="each", limit=None):
    """Of the claim that the metric is above 0. A task is a TaskItems."""
    by_name = {str(index): task for index, task in enumerate(tasks)}
    labels = {"table": "t", "method": "Ours", "models": ["M"], "tasks": list(by_name)}
    test = ClaimTest(metric=metric, above=0, over=over, limit=limit, **labels)
    return claim_standing(Claim(claim="So", tests=[test]), lambda _, __, name: by_name[name])


def task(centres, size=2048, stored=None, **more):
    """Its error is always 1. `centres` is its estimate, or its estimate by the number of items."""

    def contrast(items):
        return known(centres.get(items, 0) if isinstance(centres, dict) else centres, 1, items)

    return TaskItems(size, size if stored is None else stored, contrast, **more)


@pytest.mark.parametrize(
    ("tasks", "expected"),
    [
        ([task(2.1), task(9)], "holds"),
        ([task(2.0), task(9)], "undecided"),  # the last tail is 2%
        ([task(3.0, stored=2047)], "undecided"),  # and an early one is 0.1%
        ([task(3.2, stored=2047)], "holds"),
        ([task(9, stored=63)], "undecided"),
        ([task(2.2, size=50)], "holds"),  # its one rung is its last
        ([task(99, size=7)], "undecided"),
        ([task(9), TaskItems(100)], "undecided"),
        ([task(-2.1)], "fails"),
        ([task(-2.1), TaskItems(100)], "undecided"),  # one of two may be that low by chance
        ([task(-2.4), TaskItems(100)], "fails"),
        ([task(9, is_provisional=True)], "holds"),
        ([task(-9, is_provisional=True)], "undecided"),
        ([task({64: 9, 128: -9})], "holds"),
        ([task({64: -9, 128: 9}, is_provisional=True)], "undecided"),
        ([task({100: 9}, stored=100)], "undecided"),  # 100 is no rung
        ([], "undecided"),
    ],
)
def test_a_claim_needs_all_its_comparisons_each_at_a_rung(tasks, expected):
    assert standing(*tasks).verdict == expected


@given(st.lists(st.floats(-5, 5), min_size=12, max_size=12), st.integers(0, 2048), st.data())
def test_more_items_never_change_a_verdict(centres, stored, data):
    def verdict(items):
        by_rung = [dict(zip(RUNGS["scored"], centres[half::2], strict=True)) for half in (0, 1)]
        return standing(*(task(centres, stored=items) for centres in by_rung)).verdict

    assert verdict(stored) in ("undecided", verdict(data.draw(st.integers(stored, 2048))))


def test_a_task_stops_at_its_size_and_the_last_rung_is_where_all_have_stopped():
    [mean] = standing(task(0, 164), task(0, 500, stored=300), over="mean").comparisons
    assert (mean.rungs, mean.next_rung) == ([64, 128, 256, 500], 500)
    assert list(mean.items_at(256).values()) == [164, 256]
    [timed] = standing(task(0), metric="alpha", limit=20).comparisons
    assert (timed.rungs, timed.next_rung) == ([8, 16, 20], None)


def test_only_comparisons_that_more_items_can_serve_are_open():
    unfinished = task(0, stored=64)
    others = [task(9), task(0), TaskItems(99, is_blocked=True), task(-9, is_provisional=True)]
    assert [list(found.tasks) for found in standing(unfinished, *others).open] == [["0"]]
    assert standing(unfinished, task(-9)).open == []


@pytest.mark.parametrize("centre", [-1.5, 0.3, 1.5])
def test_the_chances_are_those_of_simulated_last_rungs(centre):
    [comparison] = standing(task(centre, stored=512)).comparisons
    finals = np.random.default_rng(0).normal(centre, 0.75**0.5, 2000)
    verdicts = [Comparison(known(final, 0.5, 2048), 0).verdict(tail=0.02) for final in finals]
    shares = [verdicts.count(verdict) / 2000 for verdict in ("holds", "fails")]
    assert comparison.chances == pytest.approx(shares, abs=0.03)


def test_a_score_that_is_unlikely_to_decide_its_claim_is_a_long_shot_from_128_items_on():
    def is_long_shot(stored, other):
        found = standing(task(2, stored=stored), other)
        return found.is_long_shot(found.comparisons[0])

    assert is_long_shot(128, task(0))  # the other comparison has ended, and does not hold
    assert not is_long_shot(64, task(0)) and not is_long_shot(128, task(9))


@pytest.mark.parametrize("name", ["Accuracy, 10% of answers differ (2 points)", "TPS (1.2 times)"])
def test_a_truth_on_the_bound_seldom_gets_a_verdict_however_often_it_is_looked_at(name):
    shares = verdict_shares(SCENARIOS[name], 500, lead=0, trials=400)
    assert 0 < shares["holds"] <= 0.03 and shares["fails"] <= 0.04


@pytest.mark.parametrize("size", [164, 500, 1319, 2048])
def test_rare_losses_seldom_pass_for_no_loss(size):
    """The chance is exact: each item is lost with the probability that the claim just forbids."""

    def holds(items, losses):
        sides = {"score": 1.0 * (np.arange(items) >= losses)}, {"score": np.ones(items)}
        rule = (LAST_TAIL, LAST_STEPS) if items == size else (EARLY_TAIL, 0)
        return Comparison(measure("accuracy", sides, items), above=-2).verdict(1, *rule) == "holds"

    undecided = np.ones(1)  # by the number of losses so far
    done = 0
    for rung in standing(task(0, size)).comparisons[0].rungs:
        undecided = np.convolve(undecided, stats.binom.pmf(range(100), rung - done, 0.02))
        undecided[: next(losses for losses in range(99) if not holds(rung, losses))] = 0
        done = rung
    assert 1 - undecided.sum() <= 0.03


@pytest.mark.parametrize("name", SCENARIOS)
def test_with_many_items_every_scenario_finds_its_truth(name):
    for lead, right, wrong in ((1, "holds", "fails"), (-1, "fails", "holds")):
        shares = verdict_shares(SCENARIOS[name], 2048, lead, trials=4)
        assert shares[right] > 0 and shares[wrong] == 0
