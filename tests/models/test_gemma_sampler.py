"""The sampler in chunks against its definition over the whole vocabulary."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from dllm_bench.models.networks.gemma_sampler import in_chunks, sample_chunks

CAP, ROWS = 30.0, 24


def sampled(logits, temperature, uniform):
    numbers, probabilities = sample_chunks(in_chunks(logits.clone()), CAP, temperature, uniform)
    return *numbers, probabilities.flatten(1)


@settings(max_examples=30)
@given(
    st.integers(0, 2**32),
    st.sampled_from([7, 336, 4096]),
    st.sampled_from([0.3, 3, 30]),
    st.sampled_from([torch.bfloat16, torch.float32]),
)
def test_it_draws_by_inverse_transform(seed, vocabulary, spread, dtype):
    random = torch.Generator().manual_seed(seed)
    logits = (spread * torch.randn(ROWS, vocabulary, generator=random)).to(dtype)
    temperature = 0.4 + torch.rand(ROWS, generator=random)
    uniform = torch.rand(ROWS, generator=random, dtype=torch.float64)
    exact = (CAP * (logits.double() / CAP).tanh() / temperature[:, None]).softmax(dim=1)
    tokens, top, entropy, probabilities = sampled(logits, temperature, uniform)
    assert tokens.tolist() == (exact.cumsum(dim=1) <= uniform[:, None]).sum(dim=1).tolist()
    assert top.tolist() == exact.numpy().argmax(axis=1).tolist()  # the first of equals
    torch.testing.assert_close(entropy, torch.special.entr(exact).sum(dim=1), atol=1e-4, rtol=0)
    torch.testing.assert_close(probabilities.double(), exact, atol=1e-6, rtol=0.01)


@pytest.mark.parametrize("uniform", [0, 1 - 2**-53])
def test_an_extreme_draw_is_never_an_impossible_token(uniform):
    logits = torch.full((1, 2048), -1000.0)
    logits[0, [700, 1300]] = 1000.0
    tokens, *_ = sampled(logits, torch.tensor([0.1]), torch.tensor([uniform], dtype=torch.float64))
    assert tokens.item() in (700, 1300)


def test_a_nan_reaches_the_entropy_of_its_own_row_only():
    logits = torch.zeros(2, 2048)
    logits[1, 1500] = torch.nan
    _, _, entropy, _ = sampled(logits, torch.ones(2), torch.full((2,), 0.5, dtype=torch.float64))
    assert entropy.isfinite().tolist() == [True, False]
