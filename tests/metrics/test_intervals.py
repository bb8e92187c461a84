from functools import partial

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.proportion import proportion_confint

from dllm_bench.metrics import intervals
from dllm_bench.metrics.contrasts import contrast, mean_contrast, score_difference
from dllm_bench.metrics.definitions import MEASURES
from dllm_bench.metrics.intervals import Estimate


def proportion(shares, answers):
    """The interval of one accuracy, from each item's share of right answers."""
    seeds = np.full(len(shares), answers / len(shares))
    found = contrast(MEASURES["accuracy"], {"score": shares * seeds, "answers": seeds})
    return tuple(number / 100 for number in found.estimate)


def paired_difference(differences):
    estimate = score_difference(MEASURES["accuracy"], differences.clip(0), (-differences).clip(0))
    return Estimate(*(number / 100 for number in estimate))


def speedup(tokens, seconds, baseline_tokens, baseline_seconds):
    run = {"answer_tokens": np.array(tokens), "seconds": np.array(seconds)}
    baseline = {"answer_tokens": np.array(baseline_tokens), "seconds": np.array(baseline_seconds)}
    return contrast(MEASURES["speedup"], run, baseline=baseline)


def differences(wins, losses, ties):
    return np.repeat([1.0, -1.0, 0.0], [wins, losses, ties])


@pytest.mark.parametrize(("right", "items"), [(0, 10), (7, 20), (597, 600), (600, 600), (1, 1)])
def test_accuracy_has_scipys_wilson_interval(right, items):
    expected = stats.binomtest(right, items).proportion_ci(method="wilson")
    ours = proportion((np.arange(items) < right).astype(float), items)
    assert ours == pytest.approx((right / items, *expected), abs=1e-9)


def test_seeds_that_agree_add_no_certainty():
    shares = (np.arange(100) < 70).astype(float)
    assert proportion(shares, 300) == pytest.approx(proportion(shares, 100))


def test_pooled_seeds_have_statsmodels_clustered_variance():
    random = np.random.default_rng(0)
    answers = (random.random((400, 3)) < random.beta(2, 1, (400, 1))).astype(float)
    clusters = {"groups": np.repeat(np.arange(400), 3), "use_correction": False}
    fit = sm.OLS(answers.ravel(), np.ones(1200)).fit(cov_type="cluster", cov_kwds=clusters)
    [mean], [error] = fit.params, fit.bse
    size = mean * (1 - mean) / error**2
    assert 400 < size < 1200
    expected = proportion_confint(mean * size, size, method="wilson")
    assert proportion(answers.mean(axis=1), 1200) == pytest.approx((mean, *expected))


@given(st.integers(0, 300), st.integers(0, 300))
def test_mcnemar_agrees_with_statsmodels(wins, losses):
    expected = mcnemar([[5, wins], [losses, 5]], exact=True).pvalue
    assert intervals.mcnemar(differences(wins, losses, 10)) == pytest.approx(expected)


def test_the_paired_interval_is_near_scipys_on_a_whole_task():
    values = differences(60, 45, 1214)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert paired_difference(values)[1:] == pytest.approx(tuple(expected), abs=3e-4)


@pytest.mark.parametrize(("win", "loss"), [(0.02, 0.0), (0.05, 0.05), (0.3, 0.1)])
def test_the_paired_interval_covers_on_few_items(win, loss):
    covered = sum(
        stats.multinomial.pmf([w, n, 40 - w - n], 40, [win, loss, 1 - win - loss])
        for w in range(41)
        for n in range(41 - w)
        if paired_difference(differences(w, n, 40 - w - n)).contains(win - loss)
    )
    assert covered > 0.94


def test_on_many_items_the_speed_up_has_about_scipys_paired_bootstrap():
    random = np.random.default_rng(1)
    tokens = random.integers(50, 400, 500)
    columns = [
        tokens,
        tokens * random.uniform(0.1, 0.4, 500),
        tokens + 9,
        random.uniform(8, 9, 500),
    ]

    def statistic(a, b, c, d, axis):
        return a.sum(axis) / b.sum(axis) / (c.sum(axis) / d.sum(axis))

    expected = stats.bootstrap(columns, statistic, paired=True, method="percentile", rng=0)
    ours = speedup(*columns).estimate
    assert ours.value == pytest.approx(statistic(*columns, axis=0))
    assert ours[1:] == pytest.approx(tuple(expected.confidence_interval), rel=0.01)


def test_a_ratio_without_enough_to_go_on_has_no_interval():
    assert speedup([4], [1], [2], [1]).estimate == Estimate(2)
    assert speedup([4, 4], [1, 1], [0, 4], [1, 1]).estimate == Estimate(2)
    assert speedup([0, 0], [1, 1], [4, 4], [1, 1]).estimate == Estimate(0)
    assert speedup([4], [1], [0], [1]) is None


def test_the_mean_of_ratios_is_geometric():
    ones = [1.0] * 10
    tasks = [speedup([factor] * 10, ones, ones, ones) for factor in (2.0, 8.0)]
    assert mean_contrast(tasks, "ab").value == pytest.approx(4)


def noise(random, items, spread):
    """Factors with a mean of 1 and a long upper tail."""
    return random.lognormal(-(spread**2) / 2, spread, items)


def simulated_speedup(random, items):
    """Its truth is 3. The baseline takes the same time for every item, as on a whole canvas."""
    length = noise(random, items, 0.6)
    tokens = [200 * length * noise(random, items, 0.2) for _ in range(2)]
    seconds = length * noise(random, items, 0.4) / 3
    return speedup(tokens[0], seconds, tokens[1], noise(random, items, 0.1))


def simulated_accuracy_change(random, items, wins, losses):
    change = random.choice([1.0, -1.0, 0.0], items, p=[wins, losses, 1 - wins - losses])
    answers = np.ones(items)
    run, baseline = ({"score": (sign * change).clip(0), "answers": answers} for sign in (1, -1))
    return contrast(MEASURES["accuracy_change"], run, baseline=baseline)


def simulated_flip_rate(random, items):
    pairs = np.ceil(500 * noise(random, items, 0.8))
    flips = random.binomial(pairs.astype(int), random.beta(2, 18, items))
    return contrast(MEASURES["flip_rate"], {"pairs": pairs, "flips": 1.0 * flips})


def simulated_mean_speedup(random, items):
    return mean_contrast([simulated_speedup(random, items) for _ in range(3)], "abc")


@pytest.mark.parametrize("items", [16, 64, 500])
@pytest.mark.parametrize(
    ("simulate", "truth"),
    [
        (simulated_speedup, 3),
        (simulated_mean_speedup, 3),
        (simulated_flip_rate, 10),
        (partial(simulated_accuracy_change, wins=0.05, losses=0.07), -2),
        (partial(simulated_accuracy_change, wins=0, losses=0.02), -2),
    ],
)
def test_a_tables_interval_lies_on_either_side_of_the_truth_in_at_most_4_percent(
    simulate, truth, items
):
    random = np.random.default_rng(items)
    _, lows, highs = np.array([simulate(random, items).estimate for _ in range(2000)]).T
    assert np.mean(lows > truth) <= 0.04
    assert np.mean(highs < truth) <= 0.04
