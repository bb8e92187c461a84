"""The fast paths against the plain ones, and that nothing is made on the wrong device."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from checkpoints import write_checkpoint
from hypothesis import given
from hypothesis import strategies as st
from scripted import answers
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from dllm_bench import generate, load_decoder, load_model
from dllm_bench.engine.masked.statistics import STRETCH, Distribution
from dllm_bench.engine.uniform.sampling import sample
from dllm_bench.models.networks import onednn
from dllm_bench.models.networks.gemma_network import LiveInput
from dllm_bench.models.segment import Segment
from dllm_bench.models.static import graphs, probes, runner
from dllm_bench.models.static.gemma import StaticGemma
from dllm_bench.models.static.masked import StaticTransformer
from scripts.benchmark import shapes

META = torch.device("meta")
PROMPTS = [[10, 11, 12], list(range(20, 57)), [30, 31, 32]]
WIDE = 16 * STRETCH + 7


def needs(dtype):
    if not onednn.is_usable(dtype):
        pytest.skip(f"this CPU has no oneDNN products in {dtype}")


@pytest.mark.parametrize("family", ["llada", "dream"])
@pytest.mark.parametrize("cache", ["none", "prefix", "dual"])
def test_onednn_decodes_as_the_plain_layers_do(tmp_path, family, cache):
    needs(torch.float32)
    folder = write_checkpoint(tmp_path, family)
    fast, plain = (load_model(folder, "cpu", kernels=each) for each in ("auto", "plain"))
    assert isinstance(fast.network.layers[0], onednn.PackedLayer)
    assert not isinstance(plain.network.layers[0], onednn.PackedLayer)
    torch.testing.assert_close(*(m.logits(PROMPTS[1]) for m in (fast, plain)), atol=2e-4, rtol=0)
    decoder = load_decoder("fast_dllm", cache=cache, block_length=5)
    ours, theirs = (generate(each, decoder, PROMPTS, 13, batch_size=3) for each in (fast, plain))
    assert answers(ours) == answers(theirs)


def test_onednn_in_bf16_is_about_as_near_to_fp32_as_the_plain_layers(tiny):
    needs(torch.bfloat16)
    tokens = tiny.encode("Start at 3.\na: +4\nb: -2") + [tiny.card.mask_id] * 64
    fast, plain = (
        (
            load_model("tiny_masked", "cpu", "bfloat16", kernels=k).logits(tokens)
            - tiny.logits(tokens)
        )
        .square()
        .mean()
        .sqrt()
        for k in ("auto", "plain")
    )
    assert 0 < fast < 1.5 * plain


def test_without_the_operators_it_falls_back_and_says_so(bench, monkeypatch):
    needs(torch.float32)
    bench.run("task=sudoku", "limit=2")
    monkeypatch.setattr(onednn, "is_usable", onednn.is_usable.__wrapped__)
    monkeypatch.setattr(onednn.Product, "combined", lambda self, rows, how, other: other)
    bench.run("task=sudoku", "limit=2")
    summary = bench.summary()
    assert sorted(summary["kernels"]) == ["onednn", "plain"]
    assert summary["passes"].nunique() == 1


def test_choosing_kernels_leaves_the_callers_random_stream():
    before = torch.get_rng_state()
    onednn.is_usable.__wrapped__(torch.float32)
    assert torch.equal(torch.get_rng_state(), before)


@given(
    st.lists(st.tuples(st.integers(1, WIDE - 1), st.sampled_from([9.0, 9.5, 40.0])), max_size=4),
    st.sampled_from([torch.bfloat16, torch.float32]),
)
def test_the_reduction_over_a_wide_vocabulary(peaks, dtype):
    logits = torch.randn(40, WIDE, generator=torch.Generator().manual_seed(0)).to(dtype)
    logits[:, 0] = 50  # the banned token
    for column, value in peaks:
        logits[::2, column] = value
    exact = logits[:, 1:].double()
    probabilities, best = exact.softmax(dim=1), exact.topk(2).values
    first, second = probabilities.topk(2).values.T
    ours = Distribution(logits, torch.tensor([0]))
    assert ours.token.tolist() == (1 + exact.numpy().argmax(axis=1)).tolist()
    expected = {
        "confidence": first,
        "margin": first - second,
        "logit_margin": best[:, 0] - best[:, 1],
        "entropy": torch.special.entr(probabilities).sum(dim=1),
    }
    for name, values in expected.items():
        torch.testing.assert_close(getattr(ours, name).double(), values, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("column", [1, 9 * STRETCH, WIDE - 1])
def test_a_nan_anywhere_in_a_wide_row_is_seen(column):
    logits = torch.zeros(2, WIDE).index_fill(1, torch.tensor([300, 600]), 5)
    logits[1, column] = torch.nan
    assert Distribution(logits, torch.tensor([0])).top_logit.isfinite().tolist() == [True, False]


class OnlyOnMeta(TorchDispatchMode):
    """Reading a meta tensor's values raises, so a pass that ends has not waited for its device."""

    def __init__(self):
        super().__init__()
        self.strays, self.uploads, self.operations = [], 0, 0

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        result = operation(*arguments, **(keywords or {}))
        tensors = [t for t in tree_leaves((arguments, keywords, result)) if torch.is_tensor(t)]
        self.operations += 1
        if any(each.is_cpu and each.ndim and each.numel() for each in tensors):
            if operation is torch.ops.aten._to_copy.default and result.is_meta:
                self.uploads += 1
            elif operation is not torch.ops.aten.lift_fresh.default:  # from_numpy
                self.strays.append(operation)
        return result


def test_the_watch_sees_a_stray_tensor():
    with OnlyOnMeta() as watch:
        torch.arange(3).to(META)
    assert (watch.strays, watch.uploads) == ([torch.ops.aten.arange.default], 1)


@pytest.mark.parametrize("shape", [shapes.LLADA, shapes.DREAM])
@torch.no_grad()
def test_a_masked_pass_makes_nothing_off_its_device(shape):
    with META:
        network = shapes.Transformer(replace(shape, layers=2)).bfloat16()
    banned, uniform = torch.tensor([3], device=META), torch.empty(6, device=META).double()
    decoder = load_decoder("vanilla", temperature=0.5, top_p=0.9, top_k=20)
    with OnlyOnMeta() as watch:
        cache, rows = network.new_cache(40), np.arange(2)
        segments = [Segment(np.arange(n), rows, *rest) for n, *rest in [(9,), (9,), (8, 32, cache)]]
        distribution = Distribution(network(segments), banned)
        distribution.sample(decoder, uniform)
        names = ("token", "confidence", "entropy", "margin", "logit_margin")
        assert torch.stack([getattr(distribution, each) for each in names]).shape == (5, 6)
    assert (watch.strays, watch.uploads, watch.operations > 100) == ([], 1, True)


@torch.no_grad()
def test_a_paired_gemma_pass_makes_nothing_off_its_device():
    network = load_model("tiny_gemma", "cpu", "bfloat16").network
    network.module.to(META)
    with META:
        tokens, signal = torch.zeros(32).long(), torch.zeros(32, network.width).bfloat16()
        draws = torch.ones(64)
    with OnlyOnMeta() as watch:
        caches = network.encode([np.arange(30), np.arange(7)], [None, None])
        inputs = [LiveInput(cache, tokens, signal) for cache in caches]
        hidden = network.denoise(inputs, 16, dense=False).flatten(0, 1)
        numbers, _ = sample(network, hidden, draws, draws, vocabulary=400)
    assert (numbers.shape, watch.strays, watch.uploads) == ((3, 64), [], 3)


@pytest.mark.parametrize("source", ["tiny_masked", "tiny_gemma"])
def test_a_captured_pass_takes_nothing_from_the_host(monkeypatch, source):
    """A graph cannot hold an upload, not even that of a constant."""
    plain, watches = load_model(source, "cpu", "bfloat16", kernels="plain").network, []

    class Watched:
        def __init__(self, device):
            pass

        def capture(self, step):
            with OnlyOnMeta() as watch:
                step()
            watches.append((watch.strays, watch.uploads, watch.operations > 100))
            return step

    monkeypatch.setattr(graphs, "CudaGraphs", Watched)
    monkeypatch.setattr(runner, "features_for", lambda _: ["static", "graphs"])
    if source == "tiny_masked":
        probes.masked_outputs(StaticTransformer(plain.to(META)))
    else:
        probes.gemma_outputs(StaticGemma(plain.module.to(META)))
    assert len(watches) >= 3
    assert watches == [([], 0, True)] * len(watches)


@pytest.fixture(scope="module")
def on_cuda(tmp_path_factory):
    return load_model(write_checkpoint(tmp_path_factory.mktemp("llada"), "llada"), "cuda")


@pytest.mark.cuda
@pytest.mark.parametrize("name", ["vanilla", "fast_dllm", "lsp"])
def test_cuda_is_waited_for_once_a_pass(on_cuda, name):
    model, decoder = on_cuda, load_decoder(name)
    generate(model, decoder, [PROMPTS[1]], 32)  # capturing waits for the device too
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with pytest.warns(UserWarning, match="synchroniz") as waits:
            [result] = generate(model, decoder, [PROMPTS[1]], 32)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(waits) <= result.passes + 5  # starting, and the first read of a statistic
