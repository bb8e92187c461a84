"""Prefills, and passes over one token or one short block of a growing cache, on every path."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import DREAM, LLADA, QWEN3, random_network
from torch.nn import functional
from transformers import LlamaConfig, LlamaForCausalLM
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from dllm_bench import load_model
from dllm_bench.models.networks import panels
from dllm_bench.models.networks.architecture import RopeScaling
from dllm_bench.models.segment import Segment
from dllm_bench.models.static.masked import StaticTransformer
from scripts.benchmark import autoregressive
from scripts.benchmark.batches import Case, tally_of
from scripts.benchmark.timing import Timer

TEXT = np.random.default_rng(0).integers(90, size=600)


def part(start, stop, block, cache):
    positions = np.arange(start, stop)
    stops = (positions // block + 1) * block
    return Segment(TEXT[start:stop], np.arange(stop - start)[-block:], start, cache, stops=stops)


def all_logits(shape, length, block):
    """One uncached pass under a full mask, which takes none of the short cuts."""
    blocks = np.arange(length) // block
    segment = Segment(TEXT[:length], np.arange(length), visible=blocks <= blocks[:, None])
    return random_network(shape)([segment])


@torch.inference_mode()
def decode(network, items, block, batch_size):
    """Continuous batching of (prompt, answer) lengths in blocks. Yields logits and their rows."""
    waiting = list(items)
    active = []
    while waiting or active:
        segments = [part(start, start + block, block, cache) for start, _, cache in active]
        active = [(start + block, end, cache) for start, end, cache in active]
        while waiting and len(active) < batch_size:
            prompt, answer = waiting.pop(0)
            cache = network.new_cache((prompt + answer) * block)
            segments.append(part(0, prompt * block, block, cache))
            active.append((prompt * block, (prompt + answer) * block, cache))
        if isinstance(network, StaticTransformer):
            network.runner.start_pass(is_batched=batch_size > 1)
        rows = np.concatenate([segment.positions[segment.rows] for segment in segments])
        yield network(segments), rows
        active = [(start, end, cache) for start, end, cache in active if start < end]
        segments = cache = None  # a slot is free once nothing refers to it


@pytest.mark.parametrize("kernels", ["plain", "static", "onednn", "panels"])
@pytest.mark.parametrize("shape", [LLADA, DREAM, QWEN3], ids=["llada", "dream", "qwen3"])
@pytest.mark.parametrize("block", [1, 4])
def test_a_growing_cache_gives_the_logits_of_one_masked_pass(kernels, shape, block):
    expected = all_logits(shape, 20 * block, block)
    items = [(5, 3), (1, 9), (12, 2), (7, 4), (2, 3)]
    for logits, rows in decode(random_network(shape, kernels), items, block, batch_size=3):
        torch.testing.assert_close(logits, expected[rows], atol=2e-4, rtol=0)


@pytest.mark.parametrize("kernels", ["plain", "static", "onednn", "panels"])
def test_a_causal_prefill_makes_no_mask(kernels, monkeypatch):
    network = random_network(DREAM, kernels)
    attention = functional.scaled_dot_product_attention
    masks = []

    def noted(queries, keys, values, mask, **options):
        masks.append(mask)
        return attention(queries, keys, values, mask, **options)

    monkeypatch.setattr(functional, "scaled_dot_product_attention", noted)
    network([part(0, 200, 1, network.new_cache(300))])
    assert masks == [None] * DREAM.layers


@settings(max_examples=25)
@given(st.integers(1, 5), st.integers(1, 70), st.integers(1, 70), st.booleans())
def test_panels_give_the_linear_layers_product(rows, inputs, outputs, has_bias):
    random = torch.Generator().manual_seed(0)
    weight = torch.randn(outputs, inputs, generator=random)
    bias = torch.randn(outputs, generator=random) if has_bias else None
    hidden = torch.randn(rows, inputs, generator=random)
    found = panels.PanelProduct(weight, bias)(hidden)
    torch.testing.assert_close(found, functional.linear(hidden, weight, bias), atol=1e-4, rtol=0)


@pytest.mark.parametrize("kernels", ["plain", "onednn", "panels"])
def test_a_tied_head_is_stored_once(kernels):
    network = random_network(QWEN3, kernels)
    assert torch.equal(network.token_embeddings(), random_network(QWEN3).head.weight)
    stored = network.head.panels if kernels == "panels" else network.head.weight
    stored.zero_()
    assert not network.token_embeddings().any()


def test_llama_3s_frequencies_are_those_of_transformers():
    scaling = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    rope = scaling | {"rope_type": "llama3", "rope_theta": 5e5}
    rope["original_max_position_embeddings"] = 8192
    config = LlamaConfig(rope_parameters=rope, max_position_embeddings=131_072)
    expected, _ = ROPE_INIT_FUNCTIONS["llama3"](config)
    unscaled = 1 / 5e5 ** (torch.arange(0, 128, 2) / 128)
    found = RopeScaling(**scaling, original_context=8192).scaled(unscaled)
    torch.testing.assert_close(found, expected, atol=0, rtol=1e-6)


@pytest.mark.cuda
@pytest.mark.parametrize(("block", "batch_size"), [(1, 1), (1, 16), (4, 16)])
def test_cuda_replays_a_graph_for_every_narrow_pass(block, batch_size, monkeypatch):
    """The answers cross two buckets of keys, and the batch runs down from full to one item."""
    shape = replace(QWEN3, layers=1)
    network = StaticTransformer.checked(random_network(shape, device="cuda"))
    replay = torch.cuda.CUDAGraph.replay
    replayed = []

    def noted(graph):
        replayed.append(graph)
        replay(graph)

    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", noted)
    items = [(60 // block, 20 - index) for index in range(batch_size)]
    expected = all_logits(shape, 60 + 20 * block, block)
    passes = decode(network, items, block, batch_size)
    next(passes)  # the prefills
    replayed.clear()
    for logits, rows in passes:
        torch.testing.assert_close(logits.cpu(), expected[rows], atol=2e-3, rtol=0)
    assert network.runner.fallbacks == []
    assert len(replayed) == 20
    assert len(set(replayed)) <= (2 if batch_size == 1 else 10)


def test_the_engine_replays_every_one_token_pass_of_a_batched_run():
    case = Case("autoregressive", prompts=(20, 60), gen_length=150)
    tally = tally_of(case, items=24)
    assert tally.replays == tally.calls == tally.passes > 150
    assert tally.captures <= 12


def test_the_benchmark_gives_transformers_the_same_work(tmp_path):
    config = LlamaConfig(
        vocab_size=400,
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        module = LlamaForCausalLM(config).eval()
    module.save_pretrained(tmp_path)
    load_model("tiny_masked", "cpu").card.codec.tokenizer.save_pretrained(tmp_path)
    model = load_model(tmp_path, "cpu", chat_template=False)
    timer = Timer(model.device, rounds=1)
    row = autoregressive.compared_batch(model, module, [[9, 8, 7, 6], [20, 21]], 5, timer)
    assert row["Same answers"] == "2 of 2"
    sections = autoregressive.one_token_passes("Small", DREAM, timer, torch.float32, 4)
    assert "batch 16" in "".join(sections)
