"""The static pass against the plain one."""

from functools import cache

import numpy as np
import pytest
import torch
from checkpoints import write_bert, write_checkpoint
from hypothesis import example, given, settings
from hypothesis import strategies as st
from replay import use_recorded_graphs
from scripted import answers, totals_prompts
from torch.utils._python_dispatch import TorchDispatchMode

from dllm_bench import generate, load_decoder, load_model
from dllm_bench.engine.loop import Engine
from dllm_bench.engine.results import Prompt
from dllm_bench.engine.settings import EngineSettings
from dllm_bench.models.segment import Segment
from dllm_bench.models.static import runner
from dllm_bench.models.static.attention import Attention
from dllm_bench.models.static.layout import Layout, bucket, token_bucket
from dllm_bench.models.static.masked import span_of

PROMPTS = [[10, 11, 12], list(range(20, 97)), [30, 31, 32, 33], list(range(40, 71))]
MASKED = [
    ("vanilla", {"tokens_per_step": 4, "block_length": 8}),
    ("fast_dllm", {"cache": "prefix", "block_length": 8, "threshold": 0, "budget": 3}),
    ("fast_dllm", {"cache": "dual", "block_length": 8, "threshold": 0, "budget": 3}),
    ("lsp", {"min_margin": 0, "snap": False}),
]
UNIFORM = [
    ("vanilla", {}),
    ("oba", {}),
    ("oba", {"mask": "dense"}),
    ("flowblock", {"window": 3, "gate": 0}),
]


@pytest.fixture(scope="module", params=["llada", "dream"])
def folder(request, tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp(request.param), request.param)


@pytest.fixture(scope="module")
def paths(folder):
    return [load_model(folder, "cpu", kernels=kernels) for kernels in ("plain", "static", "auto")]


@pytest.fixture(scope="module")
def exact_paths(folder):
    return [load_model(folder, "cpu", "float64", kernels=each) for each in ("plain", "static")]


@given(st.integers(1, 100_000))
def test_a_bucket_wastes_an_eighth_at_most(tokens):
    size = token_bucket(tokens)
    assert tokens <= size <= max(tokens + 31, tokens * 9 / 8)
    assert (size % 32, token_bucket(size)) == (0, size)


def test_there_are_few_buckets():
    assert len({token_bucket(tokens) for tokens in range(1, 2049)}) == 32
    assert sorted({bucket(slots, 1, 2) for slots in range(1, 17)}) == [1, 2, 3, 4, 6, 8, 12, 16]


@settings(max_examples=30)
@example(600, [12, 65])
@given(st.integers(0, 2**32), st.lists(st.integers(2, 70), min_size=1, max_size=3))
def test_every_path_gives_the_same_logits_for_any_segments(paths, exact_paths, seed, lengths):
    def logits(network):
        random = np.random.default_rng(seed)
        caches = [network.new_cache(n) if random.random() < 0.7 else None for n in lengths]
        first, second = [], []
        for length, slot in zip(lengths, caches, strict=True):
            first.append(Segment(random.integers(200, size=length), np.arange(length), 0, slot))
            own = np.sort(random.choice(length, random.integers(1, length + 1), replace=False))
            extra = int(random.integers(4))
            positions = np.append(own, random.integers(length, size=extra))
            count = len(positions)
            keys = count if slot is None else length + extra
            stops, visible = random.integers(1, keys + 1, count), random.random((count, keys)) < 0.6
            visible[:, 0] = True
            limits = {
                k: v for k, v in [("stops", stops), ("visible", visible)] if random.random() < 0.5
            }
            if "stops" in limits and random.random() < 0.5:
                hidden_key = random.integers(stops)
                limits["hidden_key"] = np.where(hidden_key, hidden_key, -1)
            tokens, rows = random.integers(200, size=count), random.permutation(count)[:5]
            second.append(Segment(tokens, rows, 0, slot, positions, extra, **limits))
        return torch.cat([network(first), network(second)])

    plain, static, onednn = (logits(model.network) for model in [*exact_paths, paths[2]])
    torch.testing.assert_close(static, plain, atol=1e-9, rtol=0)
    torch.testing.assert_close(onednn.double(), plain, atol=1e-3, rtol=0)  # it has no float64


@settings(max_examples=10)
@given(st.integers(0, 2**32), st.booleans())
def test_a_ragged_batch_gives_the_same_logits_in_groups(exact_paths, seed, is_cached):
    def logits(network):
        random = np.random.default_rng(seed)
        lengths = random.permutation([300, 150, 90, 40, 40, 21, 9]).tolist()
        caches = [network.new_cache(300) if is_cached else None for _ in lengths]
        segments = []
        for length, slot in zip(lengths, caches, strict=True):
            if is_cached:
                network([Segment(random.integers(200, size=300), np.arange(1), 0, slot)])
            visible = random.random((length, 300 if is_cached else length)) < 0.5
            visible[:, 0] = True
            limit = {"visible": visible} if random.random() < 0.4 else {}
            tokens = random.integers(200, size=length)
            segments.append(Segment(tokens, np.arange(length), 0, slot, **limit))
        return network(segments), segments

    (plain, _), (static, segments) = (logits(model.network) for model in exact_paths)
    assert len(Layout.fitted([*map(span_of, segments)]).shape.rectangles) > 2
    torch.testing.assert_close(static, plain, atol=1e-9, rtol=0)


def test_a_hidden_token_changes_nothing(paths):
    tokens, rows = np.arange(10, 22), np.arange(8)
    visible = np.ones((12, 12), dtype=bool)
    visible[:8, 8:] = False
    for model in paths:
        expected = model.logits(tokens[:8])
        for limit in ({"visible": visible}, {"stops": visible.sum(axis=1)}):
            found = model.network([Segment(tokens, rows, **limit)])
            torch.testing.assert_close(found, expected, atol=3e-4, rtol=0)
        assert not torch.allclose(model.network([Segment(tokens, rows)]), expected, atol=1e-2)


@pytest.mark.parametrize(("name", "options"), MASKED)
def test_replayed_masked_passes_decode_as_plain_ones(folder, paths, monkeypatch, name, options):
    captures = use_recorded_graphs(monkeypatch)
    model, decoder = load_model(folder, "cpu", kernels="static"), load_decoder(name, **options)
    expected = answers(generate(paths[0], decoder, PROMPTS, 24))
    for batch_size in (1, 3):
        results = generate(model, decoder, PROMPTS, 24, batch_size=batch_size)
        assert answers(results) == expected
        assert {result.static_path for result in results} == {"static+graphs"}
    generate(model, decoder, PROMPTS, 24)
    before = len(captures)
    others = [[token + 1 for token in prompt] for prompt in PROMPTS]
    found = generate(model, decoder, others, 24)
    assert answers(found) == answers(generate(paths[0], decoder, others, 24))
    assert len(captures) - before <= (name == "lsp") * 2  # its windows depend on the tokens


@pytest.mark.parametrize(("name", "options"), UNIFORM)
def test_replayed_gemma_passes_decode_as_plain_ones(gemma, monkeypatch, name, options):
    captures = use_recorded_graphs(monkeypatch)
    model, decoder = (
        load_model("tiny_gemma", "cpu", kernels="static"),
        load_decoder(name, **options),
    )
    prompts = [*totals_prompts(2), "Start at 3."]  # longer and shorter than the sliding window
    expected = generate(gemma, decoder, prompts, 64)
    for batch_size in (1, 2) if name == "oba" and not options else (2,):
        results = generate(model, decoder, prompts, 64, batch_size=batch_size)
        assert answers(results) == answers(expected)
        assert [r.encoder_passes for r in results] == [r.encoder_passes for r in expected]
        assert {result.static_path for result in results} == {"static+graphs"}
    assert 0 < len(captures) < sum(result.passes for result in expected)


@pytest.mark.parametrize(
    "fault",
    [
        lambda mixed: mixed * (1 + 0 * mixed.sum().item()),
        lambda mixed: mixed + 0 * mixed[mixed > 0].sum(),
        lambda mixed: torch.tensor(mixed.tolist()),
    ],
    ids=["a synchronisation", "a data-dependent shape", "a copy to the host"],
)
def test_the_replay_notices_what_a_graph_could_not_hold(folder, monkeypatch, fault):
    use_recorded_graphs(monkeypatch)
    attend = Attention.__call__
    monkeypatch.setattr(Attention, "__call__", lambda *given: fault(attend(*given)))
    assert load_model(folder, "cpu", kernels="static").runner.path == "static"


@pytest.mark.parametrize("source", ["tiny_masked", "tiny_gemma"])
def test_each_fused_part_compiles_whole_and_serves_all_layers_and_sizes(monkeypatch, source):
    compilations = []

    def backend(graph, _):
        compilations.append(graph)
        return graph.forward

    real = torch.compile
    monkeypatch.setattr(torch, "compile", lambda f, **given: real(f, backend=backend, **given))
    monkeypatch.setattr(runner, "features_for", lambda _: ["static", "compiled"])
    monkeypatch.setattr(runner, "compiled", cache(runner.compiled.__wrapped__))
    model = load_model(source, "cpu", "bfloat16", kernels="static")
    at_first = len(compilations)
    [result, *_] = generate(model, load_decoder("vanilla"), PROMPTS, 32, batch_size=3)
    assert (result.static_path, len(compilations)) == ("static+compiled", at_first)
    inputs = [node for each in compilations for node in each.graph.find_nodes(op="placeholder")]
    values = [node.meta["example_value"] for node in inputs]
    assert not any(torch.is_tensor(each) and each.ndim == 0 for each in values)  # a dynamic float
    assert at_first == {"tiny_masked": 2, "tiny_gemma": 11}[source]


class Operators(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        self.count += 1
        return operation(*arguments, **(keywords or {}))


def test_a_batch_takes_hardly_more_operators_than_one_item():
    model = load_model("tiny_masked", "cpu", kernels="static")
    decoder, prompts = load_decoder("fast_dllm", cache="dual"), totals_prompts(8, min_steps=2)

    def operators(prompts):
        with Operators() as counter:
            results = generate(model, decoder, prompts, 64, batch_size=8)
        return counter.count, [result.passes for result in results]

    together, passes = operators(prompts)
    alone, _ = operators([prompts[np.argmax(passes)]])
    assert len(set(passes)) > 1  # so refreshes and cached passes meet in one batch
    assert together <= 1.15 * alone


def test_one_items_nan_reaches_neither_its_neighbours_nor_its_successor(folder, paths):
    model = load_model(folder, "cpu", kernels="static")
    model.network.plain.embedding.weight[150] = torch.nan
    for name, options in MASKED[:3]:
        decoder = load_decoder(name, **options)
        jobs = [Prompt(str(at), ids) for at, ids in enumerate([[150] * 90, *PROMPTS])]
        engine = Engine(model, decoder, EngineSettings(gen_length=8, batch_size=2))
        bad, *good = (result for _, result in sorted(engine.run(jobs), key=lambda end: end[0].id))
        assert "NaN" in str(bad)
        assert answers(good) == answers(generate(paths[0], decoder, PROMPTS, 8))


def test_a_model_with_no_static_pass_says_so(tmp_path, caplog):
    runner.warn_once.cache_clear()
    assert load_model(write_bert(tmp_path), "cpu", kernels="static").runner is None
    assert caplog.text.count("There is no static pass for this kind of model") == 1


@pytest.mark.cuda
@pytest.mark.parametrize("source", ["tiny_masked", "tiny_gemma"])
def test_cuda_compiles_and_captures_and_times_the_device(source):
    model = load_model(source, "cuda")
    steps = {"steps": 8} if source == "tiny_masked" else {"max_denoising_steps": 4}
    results = generate(model, load_decoder("vanilla", **steps), totals_prompts(3), 32, batch_size=2)
    assert (model.runner.fallbacks, "compiled" in model.runner.path) == ([], True)
    is_hopper_or_blackwell = torch.cuda.get_device_capability()[0] in (9, 10)
    assert ("graphs" in model.runner.path) == (source == "tiny_masked" or is_hopper_or_blackwell)
    assert all(result.device_seconds > 0 for result in results)
