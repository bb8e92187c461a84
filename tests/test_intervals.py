import numpy as np
import pytest
from scipy import stats

from dllm_bench.metrics.intervals import bootstrap, wilson


@pytest.mark.parametrize(("successes", "trials"), [(0, 10), (7, 20), (597, 600), (600, 600)])
def test_wilson_agrees_with_scipy(successes, trials):
    expected = stats.binomtest(successes, trials).proportion_ci(method="wilson")
    assert wilson(successes, trials) == pytest.approx(tuple(expected), abs=1e-9)


def test_bootstrap_agrees_with_scipy():
    values = np.random.default_rng(1).exponential(size=300)
    expected = stats.bootstrap([values], np.mean, method="percentile", rng=0).confidence_interval
    assert bootstrap(list(values), np.mean) == pytest.approx(tuple(expected), abs=0.02)
