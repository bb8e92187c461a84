"""Passes that show their attention or reuse features, against the layers run by hand."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from networks import DREAM, LLADA, QWEN3, random_network
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from dllm_bench.models.segment import Segment

KERNELS = ["plain", "static", "onednn"]
SHAPES = pytest.mark.parametrize("shape", [LLADA, DREAM, QWEN3], ids=["llada", "dream", "qwen3"])
TEXTS = np.random.default_rng(0).integers(90, size=(4, 12))
ALL = np.arange(12)


class Drifting:
    """After a full pass, the later layers compute the `count` rows whose values moved most."""

    def __init__(self, network, renewed, count):
        self.store = network.new_features(len(ALL))
        self.is_full = True
        self.rows = torch.tensor(renewed, dtype=torch.long).to(self.store.device, non_blocking=True)
        self.count = count

    def renewed(self, layer):
        return None if self.is_full or layer == 0 else self.rows

    def choose(self, layer, new, stored):
        return self.rows[(new - stored).norm(dim=1).topk(self.count).indices]


def by_hand(shape, texts, renewed, count):
    """Each pass's logits. Every layer computes all, and keeps only what was chosen."""
    network = random_network(shape)
    rotary = network.rotary(torch.arange(len(ALL)))
    renewed = torch.tensor(renewed, dtype=torch.long)
    stored = {}
    for text in texts:
        hidden = network.embedding(torch.from_numpy(text))
        for layer in network.layers:
            queries, new_keys, new_values = layer.project(hidden, rotary)
            keys, values, updates = new_keys, new_values, torch.zeros_like(hidden)
            chosen = ALL
            if layer.index and layer.index in stored:
                keys, values, updates = stored[layer.index]
                moved = (new_values - values)[renewed].flatten(1).norm(dim=1)
                chosen = renewed[moved.topk(count).indices]
                keys[chosen] = new_keys[chosen]
                values[renewed] = new_values[renewed]
            heads = [part.transpose(0, 1)[None] for part in (queries, keys, values)]
            mixed = layer.attention(*heads)[0].transpose(0, 1).flatten(1)
            updates[chosen] = (layer.feed_forward(hidden, mixed) - hidden)[chosen]
            stored[layer.index] = keys, values, updates
            hidden = hidden + updates
        yield network.head(network.norm(hidden))


def check_reuse_in_a_mixed_batch(network, shape):
    choices = [(range(4, 12), 3), ([], 0), (range(6), 0), (range(12), 12)]
    caches = [Drifting(network, *choice) for choice in choices]
    expected = [by_hand(shape, TEXTS, *choice) for choice in choices]
    plain = random_network(shape)
    for text in TEXTS:
        ordinary = Segment(text, ALL)
        segments = [replace(ordinary, reuse=cache) for cache in caches]
        segments.insert(1, ordinary)
        found = list(network(segments).cpu().split(len(ALL)))
        exact = plain([ordinary])
        torch.testing.assert_close(found.pop(1), exact, atol=2e-4, rtol=0)
        torch.testing.assert_close(found, [*map(next, expected)], atol=2e-4, rtol=0)
        torch.testing.assert_close(found[-1], exact, atol=2e-4, rtol=0)
        for cache in caches:
            cache.is_full = False
    assert not torch.allclose(found[0], exact, atol=0.01)


@SHAPES
@pytest.mark.parametrize("kernels", KERNELS)
def test_reused_features_in_a_mixed_batch(shape, kernels):
    check_reuse_in_a_mixed_batch(random_network(shape, kernels), shape)


@pytest.mark.parametrize("kernels", KERNELS)
def test_a_pass_in_which_the_later_layers_compute_nothing(kernels):
    network = random_network(DREAM, kernels)
    cache = Drifting(network, [], 0)
    for text, expected in zip(TEXTS, by_hand(DREAM, TEXTS, [], 0), strict=True):
        found = network([Segment(text, ALL, reuse=cache)])
        torch.testing.assert_close(found, expected, atol=2e-4, rtol=0)
        cache.is_full = False


def test_reused_features_save_the_work():
    network = random_network(LLADA)
    cache = Drifting(network, range(4, 12), 3)
    segment = Segment(TEXTS[0], ALL[:1], reuse=cache)
    network([segment])
    cache.is_full = False
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        network([segment])
    width = LLADA.width
    value = 2 * width * width
    rest = 3 * value + 6 * width * LLADA.ffn_width + 4 * width * len(ALL)
    layers = 12 * (value + rest) + 2 * (8 * value + 3 * rest)
    assert counter.get_total_flops() == layers + 2 * width * LLADA.vocabulary


def watched_weights(network, segment, beside):
    """Each layer's (heads, queries, keys), made after the pass, and the pass's logits."""
    seen = []
    logits = network([beside, replace(segment, watch=lambda *given: seen.append(given)), beside])
    weights = []
    for _, queries, keys, scale in seen:
        keys = keys.repeat_interleave(queries.shape[1] // keys.shape[1], dim=1)
        weights.append((scale * torch.einsum("qhc,khc->hqk", queries, keys)).softmax(dim=2).cpu())
    assert [layer for layer, *_ in seen] == list(range(network.shape.layers))
    return weights, logits.cpu()


def check_watch(network, shape, monkeypatch):
    """The reference is what attention itself gives for values that are the identity."""
    attention = functional.scaled_dot_product_attention
    expected = []

    def noted(queries, keys, values, *limits, **options):
        identity = torch.eye(len(ALL)).expand(*keys.shape[:2], -1, -1)
        expected.append(attention(queries, keys, identity, *limits, **options)[0])
        return attention(queries, keys, values, *limits, **options)

    whole = Segment(TEXTS[0], ALL)
    with monkeypatch.context() as patch:
        patch.setattr(functional, "scaled_dot_product_attention", noted)
        logits = random_network(shape)([whole])
    cache = network.new_cache(len(ALL))
    some = np.array([1, 5, 6])
    for positions, used_cache in ((ALL, None), (ALL, cache), (some, cache)):
        segment = Segment(TEXTS[0][positions], ALL[:1], cache=used_cache, scattered=positions)
        weights, found = watched_weights(network, segment, beside=whole)
        torch.testing.assert_close(weights, [w[:, positions] for w in expected], atol=1e-4, rtol=0)
        torch.testing.assert_close(found, logits[[*ALL, positions[0], *ALL]], atol=2e-4, rtol=0)


@SHAPES
@pytest.mark.parametrize("kernels", KERNELS)
def test_a_watch_gets_what_gives_attentions_weights(shape, kernels, monkeypatch):
    check_watch(random_network(shape, kernels), shape, monkeypatch)


@pytest.mark.parametrize("kernels", KERNELS)
def test_a_compact_cache_keeps_the_positions_rotation(kernels):
    network = random_network(DREAM, kernels)
    positions = np.array([0, 1, 2, 7, 30, 31])
    tokens = TEXTS[0][:6]
    expected = random_network(DREAM)([Segment(tokens, ALL[:6], scattered=positions)])
    cache = network.new_cache(6)
    for kept in (ALL[:6], ALL[3:5]):
        segment = Segment(tokens[kept], ALL[: len(kept)], 0, cache, positions[kept], columns=kept)
        torch.testing.assert_close(network([segment]), expected[kept], atol=2e-4, rtol=0)


@pytest.mark.cuda
@torch.inference_mode()
def test_cuda_runs_open_segments_beside_captured_ones(monkeypatch):
    network = random_network(DREAM, "static", "cuda")
    check_reuse_in_a_mixed_batch(network, DREAM)
    check_watch(network, DREAM, monkeypatch)
    assert (network.runner.fallbacks, "graphs" in network.runner.path) == ([], True)


@pytest.mark.cuda
@torch.inference_mode()
def test_cuda_is_not_waited_for_inside_an_open_pass(simulated_gpu):
    network = random_network(DREAM, device="cuda")
    cache = Drifting(network, range(4, 12), 3)
    cache.is_full = False
    simulated_gpu.waits.clear()
    network([Segment(TEXTS[0], ALL, reuse=cache), Segment(TEXTS[0], ALL, watch=lambda *_: None)])
    assert not simulated_gpu.waits
