"""The self-check notices a fault in any one branch of the static pass."""

import pytest
import torch
from checkpoints import write_checkpoint

from dllm_bench import load_model
from dllm_bench.models.networks import gemma_sampler
from dllm_bench.models.static import gemma as static_gemma
from dllm_bench.models.static import masked
from dllm_bench.models.static.attention import Attention
from dllm_bench.models.static.cache import Cache
from dllm_bench.models.static.layout import NARROW
from dllm_bench.models.static.masked import StaticTransformer


def is_alone(shape):
    return [rectangle.sequences for rectangle in shape.rectangles] == [1]


def any_rectangle(condition):
    return lambda shape: any(map(condition, shape.rectangles))


BRANCHES = {
    "alone, uncached": lambda shape: is_alone(shape) and not shape.is_cached,
    "alone, cached": lambda shape: is_alone(shape) and shape.is_cached,
    "a batch, uncached": lambda shape: shape.rectangles[0].sequences > 1 and not shape.is_cached,
    "a batch, in place": any_rectangle(lambda each: each.is_in_place and each.sequences > 1),
    "groups, uncached": lambda shape: len(shape.rectangles) > 1 and not shape.is_cached,
    "groups, cached": lambda shape: len(shape.rectangles) > 1 and shape.is_cached,
    "a limit for each query": any_rectangle(lambda each: each.mask_rows > 1),
    "one token, alone": lambda shape: is_alone(shape) and shape.rectangles[0].queries == 1,
    "one token, in a batch": any_rectangle(lambda each: each.queries == 1 and each.sequences > 1),
    "a short block": any_rectangle(lambda each: each.queries == NARROW),
    "a matrix": any_rectangle(lambda each: each.has_matrix),
}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    folder = write_checkpoint(tmp_path_factory.mktemp("llada"), "llada")
    return load_model(folder, "cpu", kernels="plain").network


def zero_attention(monkeypatch, module, is_faulty):
    class Faulty(Attention):
        def __init__(self, shape, *others):
            super().__init__(shape, *others)
            self.factor = 0 if is_faulty(shape) else 1

        def __call__(self, *arguments):
            return super().__call__(*arguments) * self.factor

    monkeypatch.setattr(module, "Attention", Faulty)


def test_a_sound_pass_is_kept(plain, gemma):
    assert StaticTransformer.checked(plain).runner.path == "static"
    assert static_gemma.StaticGemma.checked(gemma.network.module).runner.path == "static"


@pytest.mark.parametrize("branch", BRANCHES)
def test_a_fault_in_one_branch_of_attention(plain, monkeypatch, branch):
    zero_attention(monkeypatch, masked, BRANCHES[branch])
    assert StaticTransformer.checked(plain).runner.path == "plain"


@pytest.mark.parametrize("limit", ["hidden_key", "visible"])
def test_a_limit_that_is_ignored(plain, monkeypatch, limit):
    span = masked.Span
    monkeypatch.setattr(masked, "Span", lambda *a, **given: span(*a, **given | {limit: None}))
    assert StaticTransformer.checked(plain).runner.path == "plain"


def test_a_causal_prefill_that_misses_its_slot(plain, monkeypatch):
    monkeypatch.setattr(Cache, "views", lambda _, slot: plain.new_cache(slot.length))
    assert StaticTransformer.checked(plain).runner.path == "plain"


@pytest.mark.parametrize("branch", ["alone, cached", "groups, cached"])
def test_a_fault_in_one_branch_of_gemmas_attention(gemma, monkeypatch, branch):
    zero_attention(monkeypatch, static_gemma, BRANCHES[branch])
    assert static_gemma.StaticGemma.checked(gemma.network.module).runner.path == "plain"


def test_a_fused_sampler_that_draws_the_next_token(gemma, monkeypatch):
    def off_by_one(*arguments):
        numbers, probabilities = gemma_sampler.sample_chunks(*arguments)
        numbers[0] = (numbers[0] + 1) % gemma.card.vocabulary
        return numbers, probabilities

    monkeypatch.setattr(static_gemma, "sample_chunks", off_by_one)
    assert static_gemma.StaticGemma.checked(gemma.network.module).runner.path == "plain"


def test_a_late_error_in_a_direct_call_falls_back(tiny, monkeypatch):
    model = load_model("tiny_masked", "cpu", kernels="static")
    monkeypatch.setattr(Attention, "__call__", lambda *_: 1 / 0)
    torch.testing.assert_close(model.logits([9, 8]), tiny.logits([9, 8]), atol=1e-3, rtol=0)
    assert model.runner.path == "plain"
