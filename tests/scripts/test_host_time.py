"""The measure of host time runs the product's code. Its times are not tested."""

from dllm_bench.routers.host_lps import HostLps
from scripts.benchmark import host_time


def test_it_measures_each_decoder_with_its_real_router(monkeypatch):
    monkeypatch.setattr(host_time, "SIZES", ((20, 256),))
    monkeypatch.setattr(host_time, "BATCHES", (4,))
    monkeypatch.setattr(host_time, "TURNS", 1)
    monkeypatch.setattr(host_time, "PASSES", 1)
    items, real = [], HostLps.__call__
    monkeypatch.setattr(HostLps, "__call__", lambda *a: items.append(len(a[2])) or real(*a))
    results = host_time.measured(rounds=1)
    assert sum(items) == 4 * 2 * 2 * 2  # items, passes of a turn, turns, and caches
    assert all(label in host_time.table(results) for label in host_time.DECODERS)


def test_the_worst_ratio_is_of_the_decoders_that_it_judges():
    times = {label: [2.0, 2.0, 2.0] for label in host_time.DECODERS}
    times |= {"Fast-dLLM": [90.0] * 3, "WINO": [3.0, 5.0, 80.0]}
    assert host_time.worst_ratio({(100, 256, 1): times}) == 2.5
