"""AUP, matched speeds and their intervals, on curves whose truth is known."""

import numpy as np
import pytest
from scipy.optimize import isotonic_regression
from scipy.special import expit

from dllm_bench.metrics.frontier.aup import aup, aup_with_ceiling
from dllm_bench.metrics.frontier.bends import gaps_to_fill, slow_to_fast, value_between
from dllm_bench.metrics.frontier.bootstrap import Curve, Rate, crossing, measure_curves

TOLERANCE, BASELINE, STEEPNESS = 3, 0.8, 0.5
GRIDS = np.linspace(1.5, 6.5, 5), np.linspace(1.5, 6.5, 15)


def test_aup_gives_the_authors_example():
    assert round(aup([1, 2.77], [74.79, 74.68], 74.98), 2) == 205.78


def test_aup_sorts_by_speed_and_drops_a_setting_more_than_five_points_down():
    assert aup([9, 2, 3, 1], [10, 74.9, 80, 80], 80) == pytest.approx(3 * 80)
    assert aup([1, 2], [80, 75], 80) == pytest.approx(80 + (80 + 75 * np.exp(-3 / 16)) / 2)
    assert aup([1, 2], [0, 0], 0) == 0
    assert aup_with_ceiling([1, 2, 4, 8], [80, 80, 10, 0], 80) == pytest.approx((160, 320))


def test_the_running_sum_finds_where_the_monotone_fit_crosses():
    slack = np.random.default_rng(0).normal(np.linspace(1, -1, 7), size=(100, 7))
    fits = [isotonic_regression(row, increasing=False).x for row in slack]
    for fit, within, share in zip(fits, *crossing(slack), strict=True):
        assert within == (fit > 0).sum()
        if 0 < within < len(fit):
            assert (1 - share) * fit[within - 1] + share * fit[within] == pytest.approx(0)


def curve_of(accuracies, speeds, items=100):
    right = np.arange(items) < np.array(accuracies)[:, None] * items / 100
    tokens = np.full(right.shape, 12.0)
    return Curve("a", right * 1.0, Rate(tokens, tokens / np.array(speeds)[:, None]))


def matched(accuracies, speeds):
    [measured] = measure_curves([curve_of(accuracies, speeds)], np.ones(100), 2)
    return measured.scores["matched_tpf"].estimate


def test_between_two_settings_the_speed_is_that_of_mixing_them():
    # Half the items take 6 passes and half take 3, which loses 2 points.
    assert matched([100, 96], [2, 4]).value == pytest.approx(12 / 4.5, abs=1e-3)


def test_one_lucky_setting_does_not_set_the_speed():
    assert matched([100, 90, 90, 100], [2, 3, 4, 8]).value < 3


def test_a_curve_that_never_reaches_the_accuracy_has_no_speed():
    assert matched([97, 90], [2, 4]) is None
    assert matched([98, 90], [2, 4]).value == pytest.approx(2, abs=1e-3)


def test_agreement_on_few_items_is_not_certainty():
    def lowest(items):
        [measured] = measure_curves([curve_of([100, 0], [2, 4], items)], np.ones(items), 2)
        return measured.scores["matched_tpf"].estimate.low

    assert (lowest(20), lowest(500)) == (0, pytest.approx(2, rel=0.05))


def true_accuracy(speeds, middle):
    return BASELINE * expit((middle - speeds) / STEEPNESS)


def simulated_scores(random, items, middles, churn=0.2):
    """Each item breaks at a speed of its own, and a share `churn` is decided anew."""
    baseline, breaks_after = random.random(items) < BASELINE, random.logistic(0, STEEPNESS, items)
    tokens = random.uniform(50, 150, items)
    passes = tokens * random.uniform(0.6, 1.4, items)
    curves = []
    for speeds, middle in zip((grid[:, None] for grid in GRIDS), middles, strict=True):
        anew, luck = random.random((2, len(speeds), items))
        usual = baseline & (middle + breaks_after > speeds)
        right = np.where(anew < churn, luck < true_accuracy(speeds, middle), usual)
        rate = Rate(np.tile(tokens, (len(speeds), 1)), passes / speeds)
        curves.append(Curve(str(len(speeds)), right * 1.0, rate))
    return [own.scores for own in measure_curves(curves, baseline * 1.0, TOLERANCE)]


@pytest.mark.parametrize("items", [40, 600])
def test_intervals_cover_the_truth_and_equal_decoders_are_not_ranked_apart(items):
    random, covered, apart = np.random.default_rng(items), [], []
    for middle in random.uniform(4, 5.25, 250):
        speed = middle - STEEPNESS * np.log(100 * BASELINE / TOLERANCE - 1)
        best = 100 * true_accuracy(GRIDS[0][0], middle)
        few, many = scores = simulated_scores(random, items, (middle, middle))
        for own, grid in zip(scores, GRIDS, strict=True):
            low, high = np.quantile(own["matched_tpf"].draws, [0.025, 0.975])
            area = aup(grid, 100 * true_accuracy(grid, middle), best)
            covered.append((low <= speed <= high, own["aup"].estimate.contains(area)))
        apart.append([few[key].is_above(many[key]) or many[key].is_above(few[key]) for key in few])
    coverage = np.mean(covered, axis=0)
    assert all(coverage >= 0.93)
    # 40 items cannot rule out a loss of 3 points, so their intervals are rightly cautious.
    assert items == 40 or all(coverage <= 0.98)
    assert all(np.mean(apart, axis=0) <= 0.05)


@pytest.mark.parametrize("items", [115, 500])
@pytest.mark.parametrize("churn", [0, 0.2])
def test_an_interval_lies_on_either_side_of_the_truth_in_at_most_4_percent(items, churn):
    random = np.random.default_rng(items)
    too_high, too_low = [], []
    for middle in random.uniform(4, 5.25, 200):
        speed = middle - STEEPNESS * np.log(100 * BASELINE / TOLERANCE - 1)
        for scores in simulated_scores(random, items, (middle, middle), churn):
            low, high = np.quantile(scores["matched_tpf"].draws, [0.025, 0.975])
            too_high.append(low > speed)
            too_low.append(high < speed)
    assert np.mean(too_high) <= 0.04
    assert np.mean(too_low) <= 0.04


def test_on_few_items_it_names_the_tolerance_and_the_items_that_would_decide():
    def measured(items, tolerance):
        curve = curve_of([100, 0], [2, 4], items)
        return measure_curves([curve], np.ones(items), tolerance)[0]

    few = measured(40, tolerance=2)
    assert few.scores["matched_tpf"].estimate.low == 0
    assert measured(40, few.least_tolerance + 0.1).scores["matched_tpf"].estimate.low > 0
    assert measured(40, few.least_tolerance - 0.1).scores["matched_tpf"].estimate.low == 0
    assert measured(few.items_needed, tolerance=2).scores["matched_tpf"].estimate.low > 0


def test_more_settings_before_a_cliff_are_no_advantage():
    few, many = curve_of([100, 0], [2, 4], 2000), curve_of([100, 100, 0], [2, 3.9, 4], 2000)
    few, many = measure_curves([few, many], np.ones(2000), 2)
    assert many.scores["aup"].estimate.low > few.scores["aup"].estimate.high
    assert not any(many.scores[key].is_above(score) for key, score in few.scores.items())


def test_a_faster_decoder_is_ranked_ahead_even_with_fewer_settings():
    random = np.random.default_rng(0)
    trials = [simulated_scores(random, 1000, (6.5, 4)) for _ in range(20)]
    for key in ("matched_tpf", "aup"):
        assert np.mean([few[key].is_above(many[key]) for few, many in trials]) >= 0.8


@pytest.mark.parametrize(
    ("values", "passes", "order"),
    [
        ([0.5, 1, 2, 8], [20.1, 20, 19.9, 40], [3, 2, 1, 0]),
        ([1, 2, None, 4], [40, 20, 30, 10], [0, 2, 1, 3]),
        ([8, 16, 32], [30, 10, 20], [0, 2, 1]),
        ([None, None], [1, 2], [1, 0]),
    ],
)
def test_settings_follow_the_knob_unless_the_passes_contradict_it(values, passes, order):
    assert slow_to_fast(values, passes) == order


def test_a_setting_is_added_at_the_crossing_and_then_at_a_bend():
    speeds = np.array([1.0, 2, 4, 8, 16, 32])
    assert gaps_to_fill(speeds, np.array([100, 99, 90, 20, 5, 5]), 98) == [1, 2, 0]
    assert gaps_to_fill(speeds, np.linspace(100, 99, 6), 98) == []
    assert gaps_to_fill(np.array([2, 2.01]), np.array([100, 0]), 98) == []


@pytest.mark.parametrize(
    ("low", "high", "middle"),
    [(0.8, 0.9, 0.85), (0.001, 0.1, 0.01), (0.0, 1.0, 0.5), (4, 8, 6), (1, 2, None)],
)
def test_a_value_between_two_is_round(low, high, middle):
    assert value_between(low, high) == middle
