"""The rule that decides claims, and how often it is wrong."""

import numpy as np
import pytest
from scipy import stats

from dllm_bench.metrics.contrasts import Contrast, contrast, mean_contrast
from dllm_bench.metrics.decisions import Comparison, decide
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


@pytest.mark.parametrize(
    ("centres", "is_complete", "expected"),
    [
        ([2.1, 9], True, "holds"),
        ([2.1, 9], False, "undecided"),
        ([1.9, 9], True, "undecided"),
        ([-2.1], False, "fails"),
        ([-2.1, 9], True, "undecided"),  # one of two may be that low by chance
        ([-2.3, 9], True, "fails"),
        ([], True, "undecided"),
    ],
)
def test_a_claim_needs_all_its_comparisons(centres, is_complete, expected):
    assert decide([Comparison(known(c), above=0) for c in centres], is_complete) == expected


@pytest.mark.parametrize("items", [10, 100, 1000])
@pytest.mark.parametrize(
    "name", ["Accuracy, 10% of answers differ (2 points)", "TPS (1.2 times)", "Flip rate (2 times)"]
)
def test_a_truth_on_the_bound_gets_either_verdict_at_most_one_time_in_twenty(name, items):
    shares = verdict_shares(SCENARIOS[name], items, lead=0, trials=800)
    assert shares["holds"] <= 0.05 and shares["fails"] <= 0.05


def test_rare_losses_pass_for_no_loss_at_most_one_time_in_twenty_at_any_size():
    """The chance is exact: each item is lost with the probability that the claim just forbids."""

    def holds(items, losses):
        sides = {"score": 1.0 * (np.arange(items) >= losses)}, {"score": np.ones(items)}
        return decide([Comparison(measure("accuracy", *sides), above=-2)]) == "holds"

    most_losses = -1
    for items in range(10, 2000, 5):
        while holds(items, most_losses + 1):
            most_losses += 1
        assert stats.binom.cdf(most_losses, items, 0.02) <= 0.05, items
    assert most_losses > 20


@pytest.mark.parametrize("name", SCENARIOS)
def test_with_many_items_every_scenario_finds_its_truth(name):
    for lead, right, wrong in ((1, "holds", "fails"), (-1, "fails", "holds")):
        shares = verdict_shares(SCENARIOS[name], 1000, lead, trials=10)
        assert shares[right] > 0 and shares[wrong] == 0
