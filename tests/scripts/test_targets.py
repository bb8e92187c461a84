"""The counts of `make bench` that do not depend on a clock meet their targets."""

import pytest

from dllm_bench.models.static import layout
from dllm_bench.models.static.rationing import CaptureRation
from scripts.benchmark import targets
from scripts.benchmark.batches import tally_of
from scripts.benchmark.sampler_traffic import sampler_bytes


def test_the_fused_sampler_moves_under_a_gigabyte_a_block():
    logits = 256 * 262_144 * 2  # it must at least read these, and write as many probabilities
    assert 2 * logits < sampler_bytes(is_compiled=True) <= targets.SAMPLER_GB * 1e9
    assert sampler_bytes(is_compiled=False) > 5e9


@pytest.mark.parametrize("name", ["LSP, 0-shot, 256", "Dual cache, 0-shot, 256"])
def test_attention_does_little_more_than_is_needed(name, monkeypatch):
    case, _ = targets.RUNS[name]
    assert 1 < tally_of(case, items=24).attention_ratio <= targets.ATTENTION_RATIO
    monkeypatch.setattr(layout, "grouped_by_width", lambda spans: [spans])
    assert tally_of(case, items=24).attention_ratio > targets.ATTENTION_RATIO


@pytest.mark.parametrize("name", ["LSP, 0-shot, 256", "DiffusionGemma, native"])
def test_a_batched_run_seldom_captures_and_still_replays(name):
    tally = tally_of(*targets.RUNS[name])
    assert tally.passes >= 1000
    assert tally.captures_per_thousand <= targets.CAPTURES
    assert tally.replays > tally.captures > 0


def test_no_thousand_passes_have_more_captures_than_the_target():
    ration = CaptureRation()
    for _ in range(5000):  # a quiet stretch must not be saved up for a burst
        ration.count_pass()
    admitted = 0
    for index in range(1000):
        ration.count_pass()
        admitted += sum(ration.admits(index) for _ in range(5))
    assert 10 < admitted <= targets.CAPTURES
