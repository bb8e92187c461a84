from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from checkpoints import write_bert, write_checkpoint
from hypothesis import given
from hypothesis import strategies as st
from scripted import ScriptedNetwork, answers, scripted, with_confidences

from dllm_bench import BenchError, Decoder, generate, load_decoder, load_model
from dllm_bench.engine.loop import Engine
from dllm_bench.engine.masked.statistics import Distribution, Statistics
from dllm_bench.engine.results import Prompt
from dllm_bench.engine.settings import EngineSettings
from dllm_bench.models.devices.clock import PassClock

CLOCK = PassClock(torch.device("cpu"))
PROMPTS = [list(range(10, 10 + length)) for length in (3, 17, 17, 40, 1)]
WORD = 50
DECODERS = [
    ("vanilla", {}),
    ("vanilla", {"temperature": 1.0, "top_p": 0.9, "rank": "entropy"}),
    *(("fast_dllm", {"cache": cache, "threshold": 0.5}) for cache in ("none", "prefix", "dual")),
    ("fast_dllm", {"cache": "dual", "temperature": 0.7, "top_k": 5}),
    ("lsp", {"snap": False}),
    ("adablock", {}),
]


@pytest.mark.parametrize(("name", "options"), DECODERS)
def test_neighbours_and_traces_change_nothing(random_model, name, options):
    decoder = load_decoder(name, **options, **({} if name == "lsp" else {"block_length": 6}))
    alone = [generate(random_model, decoder, [each], 16)[0] for each in PROMPTS[:2] + PROMPTS[3:]]
    for extra in ({"batch_size": 3}, {"batch_size": 8, "trace": True}):
        batched = generate(random_model, decoder, PROMPTS, 16, **extra)
        assert answers(batched[:2] + batched[3:]) == answers(alone)


@pytest.mark.parametrize("window", [range(4, 8), range(4, 12)])
def test_just_after_a_refresh_cached_and_uncached_agree_on_every_position(random_model, window):
    seen = []

    class Probe(Decoder):
        def decode(self, canvas):
            canvas.commit((yield canvas.predict(range(4))))
            for how in ({}, {"refresh": True}, {"window": window}):
                prediction = yield canvas.predict(range(4, 8), **how)
                seen.append([prediction.tokens, prediction.confidence, prediction.entropy])
            canvas.commit((yield canvas.predict()))

    generate(random_model, Probe(), PROMPTS[:1], 12)
    np.testing.assert_allclose(seen[1:], [seen[0]] * 2, atol=1e-4)


def test_a_shifted_model_reads_each_position_from_the_output_before(tmp_path):
    model = load_model(write_checkpoint(tmp_path, "dream"), device="cpu")
    [result] = generate(model, load_decoder("vanilla", steps=1), [[10, 11, 12]], 4)
    logits = model.logits([10, 11, 12] + [model.card.mask_id] * 4)
    assert result.token_ids == logits[2:6].argmax(dim=1).tolist()


def test_the_output_layer_sees_only_the_rows_asked_for(random_model):
    rows = []
    with random_model.network.head.register_forward_pre_hook(lambda _, x: rows.append(len(x[0]))):
        generate(random_model, load_decoder("vanilla", block_length=3), [[10] * 40], 6)
    assert rows == [random_model.network.layers[0].bucket(each) for each in [3, 2, 1, 3, 2, 1]]


def test_a_new_item_starts_as_soon_as_one_ends(tiny):
    def script(sequence):
        is_slow = sequence[0] == 20
        return with_confidences(tiny, [WORD] * 4, [0.5 if is_slow else 0.99] * 4)(sequence)

    model = scripted(tiny, script)
    generate(model, load_decoder("fast_dllm"), [[20], [21], [22], [23]], 4, batch_size=2)
    batches = [[int(each.tokens[0]) for each in call] for call in model.network.calls]
    assert batches == [[20, 21], [20, 22], [20, 23], [20]]


def test_an_early_stop_waits_for_every_position_before_the_end_token(tiny):
    end = tiny.card.end_ids[1]
    tokens, confidences = [WORD, WORD, end, WORD, WORD], [0.6, 0.5, 0.9, 0.2, 0.7]
    model = scripted(tiny, with_confidences(tiny, tokens, confidences))
    whole, early = (
        generate(model, load_decoder("vanilla"), [[10]], 5, stop_at_eos=stop)[0]
        for stop in (False, True)
    )
    assert (whole.passes, early.passes, early.committed_tokens) == (5, 4, 4)
    assert (early.text, early.answer_tokens) == (whole.text, 2)
    assert early.token_ids == [WORD, WORD, end, tiny.card.end_ids[0], WORD]


@given(st.integers(0, 1000), st.sampled_from([0.1, 3, 40]))
def test_statistics_equal_a_float64_softmax(seed, scale):
    logits = scale * torch.randn(5, 30, generator=torch.Generator().manual_seed(seed))
    statistics = Statistics(Distribution(logits.clone(), torch.tensor([0])), set(), CLOCK)
    probabilities = logits[:, 1:].double().softmax(dim=1)
    first, second = probabilities.topk(2).values.T
    expected = {
        "confidence": first,
        "margin": first - second,
        "entropy": torch.special.entr(probabilities).sum(dim=1),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(statistics.column(name), values, atol=1e-5)
    assert (statistics.tokens == 1 + probabilities.argmax(dim=1).numpy()).all()


def test_only_the_statistics_that_are_read_are_computed_in_one_transfer(tiny, monkeypatch):
    transfers, transfer = [], Statistics._transfer
    monkeypatch.setattr(
        Statistics,
        "_transfer",
        lambda self, names: transfers.append(names) or transfer(self, names),
    )
    generate(tiny, load_decoder("vanilla", rank="margin"), PROMPTS, 3, batch_size=5)
    assert transfers == [
        ["token", "top_logit"],
        ["margin"],
        *[["token", "top_logit", "margin"]] * 2,
    ]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"temperature": 1}, [0.5, 0.3, 0.2]),
        ({"temperature": 0.5}, [25 / 38, 9 / 38, 4 / 38]),
        ({"temperature": 1, "top_k": 2}, [0.625, 0.375, 0]),
        ({"temperature": 1, "top_p": 0.7}, [0.625, 0.375, 0]),
        ({"temperature": 1, "top_p": 0.4}, [1, 0, 0]),
    ],
)
def test_sampling_follows_the_distribution(tiny, options, expected):
    def script(sequence):
        probabilities = torch.zeros(len(sequence), tiny.card.vocabulary)
        probabilities[:, [52, 50, 51]] = torch.tensor([0.5, 0.3, 0.2])
        return probabilities.log()

    decoder = load_decoder("vanilla", block_length=None, steps=1, **options)
    [result] = generate(scripted(tiny, script), decoder, [[10]], 4000)
    counts = Counter(result.token_ids)
    assert counts.keys() <= {50, 51, 52}
    assert [counts[each] / 4000 for each in (52, 50, 51)] == pytest.approx(expected, abs=0.025)


def test_seeds_and_repeats_get_their_own_streams(random_model):
    decoder = load_decoder("vanilla", temperature=5)
    first, again, other = (
        generate(random_model, decoder, [[10]] * 2, 8, seed=s) for s in (1, 1, 2)
    )
    assert answers(first) == answers(again)
    assert len({tuple(each.token_ids) for each in first + other}) == 4


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
@pytest.mark.parametrize("temperature", [0, 1])
def test_bad_logits_are_an_error_and_never_token_zero(tiny, bad, temperature):
    def script(sequence):
        logits = torch.zeros(len(sequence), tiny.card.vocabulary)
        logits[-1, 77] = bad
        return logits

    decoder = load_decoder("vanilla", temperature=temperature, top_p=0.9)
    with pytest.raises(BenchError, match="NaN or infinite"):
        generate(scripted(tiny, script), decoder, [[10]], 4)


def test_out_of_memory_halves_the_batch_and_then_fails_only_the_item(random_model):
    sizes = []

    class Cramped(ScriptedNetwork):
        new_cache = random_model.network.new_cache

        def __call__(self, segments):
            sizes.append(len(segments))
            if sum(len(each.tokens) for each in segments) > 45:
                raise torch.OutOfMemoryError("CUDA out of memory")
            return random_model.network(segments)

    decoder = load_decoder("fast_dllm", cache="dual", temperature=1)
    settings = EngineSettings(gen_length=8, batch_size=4)
    jobs = [Prompt(str(at), prompt) for at, prompt in enumerate(PROMPTS)]
    roomy, cramped = (
        {job.id: outcome for job, outcome in Engine(model, decoder, settings).run(jobs)}
        for model in (random_model, replace(random_model, network=Cramped(None)))
    )
    assert sizes[:2] == [4, 2]
    assert "Out of memory" in str(cramped.pop("3"))
    assert answers(cramped[id] for id in "0124") == answers(roomy[id] for id in "0124")


def idle(canvas):
    while True:
        yield canvas.predict()


def quits(canvas):
    canvas.commit((yield canvas.predict()).best(1))


def commits_twice(canvas):
    prediction = yield canvas.predict()
    canvas.commit(prediction[:1])
    canvas.commit(prediction)


def skips_the_refresh(canvas):
    yield canvas.predict(window=range(4))


def yields_nonsense(canvas):
    yield 3


def reads_too_late(canvas):
    first = yield canvas.predict()
    yield canvas.predict()
    canvas.commit(first.best(4, "entropy"))


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (idle, "no progress"),
        (quits, "3 positions still open"),
        (commits_twice, "twice"),
        (skips_the_refresh, "before any pass with refresh"),
        (yields_nonsense, "must yield"),
        (reads_too_late, "after a later pass"),
    ],
)
def test_a_decoder_that_breaks_the_rules_is_named(tiny, steps, message):
    class Faulty(Decoder):
        def decode(self, canvas):
            return steps(canvas)

    with pytest.raises(BenchError, match=f"Faulty failed: .*{message}"):
        generate(tiny, Faulty(), [[10]], 4)


@pytest.mark.parametrize(
    ("prompts", "options", "message"),
    [
        ([[10] * 4090], {"gen_length": 7}, "4090 tokens.*context of 4096"),
        ([[10, 9999]], {}, "token id 9999"),
        ([[]], {}, "no tokens"),
        ([10, 11], {}, "not a flat list"),
        ("text", {}, "list of prompts"),
        (["text"], {"gen_length": 0}, "gen_length=0"),
        (["text"], {"batch_size": 0}, "batch_size=0"),
    ],
)
def test_bad_arguments(tiny, prompts, options, message):
    with pytest.raises(BenchError, match=message):
        generate(tiny, load_decoder("vanilla"), prompts, **options)


@pytest.fixture(scope="module", params=["llada", "dream"])
def on_each_device(request, tmp_path_factory):
    folder = write_checkpoint(tmp_path_factory.mktemp(request.param), request.param)
    placements = (("cpu", "float32"), ("cuda", "float32"), ("cuda", "auto"))
    return [load_model(folder, device, dtype) for device, dtype in placements]


@pytest.mark.cuda
@pytest.mark.parametrize(("name", "options"), DECODERS)
def test_cuda_agrees_with_the_cpu(on_each_device, name, options):
    on_cpu, on_gpu, in_bf16 = (
        generate(model, load_decoder(name, **options), PROMPTS, 16, batch_size=3)
        for model in on_each_device
    )
    assert answers(on_gpu) == answers(on_cpu)
    assert [each.committed_tokens for each in in_bf16] == [16] * len(PROMPTS)


@pytest.mark.cuda
def test_a_masked_lm_on_cuda_agrees_with_the_cpu(tmp_path):
    folder, decoder = write_bert(tmp_path), load_decoder("fast_dllm")
    on_cpu, on_gpu = (
        generate(load_model(folder, device, "float32"), decoder, ["a b", "c"], 8, batch_size=2)
        for device in ("cpu", "cuda")
    )
    assert answers(on_gpu) == answers(on_cpu)
