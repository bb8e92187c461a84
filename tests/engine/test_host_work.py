"""What the host does between two passes, in counts: calls, waits and matrices."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scripted import answers, totals_prompts

from dllm_bench import Decoder, generate, load_decoder, load_model
from dllm_bench.decoder_api import Batched, BlindShadows
from dllm_bench.engine.loop import Engine
from dllm_bench.engine.masked.planner import MaskedPlanner
from dllm_bench.engine.results import Prompt
from dllm_bench.engine.settings import EngineSettings
from dllm_bench.errors import DecodeError
from dllm_bench.routers.host_lps import HostLps
from dllm_bench.routers.networks import BlockSelector, PositionSelector
from dllm_bench.routers.packed_lbs import PackedLbs

PROMPTS = [[10], [11, 12], [13]]
LENGTHS = st.lists(st.integers(1, 40), min_size=1, max_size=4)


def decoder_of(decode):
    members = {"decode": lambda _, canvas: decode(canvas), "__module__": __name__}
    return type("Scripted", (Decoder,), members)()


def test_a_batched_function_runs_once_a_pass_and_costs_no_pass(tiny):
    calls = []

    @Batched
    def successor(items):
        calls.append(len(items))
        return [token + 1 for (token,) in items]

    def decode(canvas):
        while canvas.has_masks():
            prediction = yield canvas.predict()
            token = yield from successor.in_batch(canvas.prompt_ids[0])
            canvas.commit((prediction.best(1, "margin").positions, token))

    results = generate(tiny, decoder_of(decode), PROMPTS, 2, batch_size=3, trace=True)
    assert answers(results) == [([11, 11], 2), ([12, 12], 2), ([14, 14], 2)]
    assert calls == [3, 3]
    assert all(sorted(each.trace.commit_pass) == [0, 1] for each in results)
    assert successor(1) == 2


@pytest.mark.parametrize(
    ("function", "has_pass", "cause"),
    [
        (lambda items: [], True, "a result for each item"),
        (lambda items: 1 / 0, True, "ZeroDivisionError"),
        (list, True, "never yields a request"),
        (list, False, "before its first pass"),
    ],
)
def test_a_faulty_batched_call_is_the_decoders(tiny, function, has_pass, cause):
    def decode(canvas):
        if has_pass:
            yield canvas.predict()
        while True:
            yield from Batched(function).in_batch()

    with pytest.raises(DecodeError, match=f"Scripted failed: .*{cause}.*test_host_work.py"):
        generate(tiny, decoder_of(decode), PROMPTS[:1], 2)


def test_a_batched_reduction_keeps_each_items_type_and_faults_apart(tiny):
    reductions = {
        "0": lambda rows: rows.argmax(dim=1),
        "1": lambda rows: rows[:, 0] * torch.nan,
        "2": lambda rows: rows[:, 20:23],
    }

    def decode(canvas):
        prediction = yield canvas.predict()
        rows, reduction = prediction.logits, reductions[canvas.item]
        batched = yield from rows.batched_reduce(reduction)
        np.testing.assert_array_equal(batched, rows.reduce(reduction), strict=True)
        canvas.commit(prediction)

    engine = Engine(tiny, decoder_of(decode), EngineSettings(gen_length=2, batch_size=3))
    ended = engine.run(Prompt(id, [10]) for id in reductions)
    assert [prompt.id for prompt, outcome in ended if isinstance(outcome, DecodeError)] == ["1"]


@pytest.mark.parametrize("window", [None, range(2, 8)])
@pytest.mark.parametrize("ahead", [-1, 0, 1])
def test_the_known_rule_for_shadows_equals_its_matrix(random_model, window, ahead):
    rule = BlindShadows(ahead)

    def decode(canvas):
        canvas.commit((yield canvas.predict([3, 7], refresh=True)))
        found = []
        for sees in (rule, lambda query, key: rule(query, key)):
            reply = yield canvas.predict([4], shadows=[3, 4, 7], sees=sees, window=window)
            held = reply.shadows.probability_of(canvas.tokens[[3, 4, 7]])
            np.testing.assert_allclose(reply.shadows.held_probability, held)
            assert (held > 0).tolist() == [True, False, True]
            found.append([*reply.entropy, *reply.shadows.entropy])
        np.testing.assert_allclose(*found, atol=1e-5)
        canvas.commit((yield canvas.predict()))

    assert generate(random_model, decoder_of(decode), PROMPTS[1:2], 8)[0].passes == 4


def test_wino_builds_no_matrix(tiny, monkeypatch):
    monkeypatch.delattr(MaskedPlanner, "_visible")
    assert generate(tiny, load_decoder("wino"), PROMPTS[:1], 8)[0].shadows


def randomised(network):
    """Fresh norms and biases are ones and zeros, which would hide a mix-up among them."""
    random = torch.Generator().manual_seed(0)
    for weight in network.eval().requires_grad_(False).parameters():
        weight.normal_(0, 0.4, generator=random)
    return network


@settings(max_examples=10)
@given(LENGTHS)
def test_the_routers_that_decode_equal_those_that_were_trained(lengths):
    lps, lbs = randomised(PositionSelector()), randomised(BlockSelector(5, 40))
    rows = torch.rand(sum(lengths), 5, generator=torch.Generator().manual_seed(1))
    items = [item[None] for item in rows.split(lengths)]
    expected = torch.cat([lps(item)[0] for item in items])
    np.testing.assert_allclose(HostLps(lps)(rows.numpy(), lengths), expected, atol=1e-4)
    expected = torch.cat([lbs(item[..., 0], item)[0] for item in items])
    np.testing.assert_allclose(PackedLbs(lbs)(rows[:, 0], rows, lengths), expected, atol=1e-3)


def test_lps_is_called_for_the_batch_and_changes_no_answer(tiny, monkeypatch):
    decoder, prompts = load_decoder("eb_decode", cache="dual"), totals_prompts(4)
    alone = generate(tiny, decoder, prompts, 32)
    calls, real = [], HostLps.__call__
    monkeypatch.setattr(HostLps, "__call__", lambda *a: calls.append(len(a[2])) or real(*a))
    batched = generate(tiny, decoder, prompts, 32, batch_size=4)
    assert answers(batched) == answers(alone)
    assert calls[0] == 4
    assert len(calls) < sum(calls) / 2


@pytest.fixture(scope="module")
def on_gpu():
    return load_model("tiny_masked", "cuda", "float32")


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("name", "options", "downloads"),
    [
        ("fast_dllm", {}, 1),
        ("wino", {}, 1),
        ("eb_decode", {"cache": "dual", "lbs": False}, 1),
        ("klass", {}, 2),
    ],
)
def test_the_waits_of_a_pass_do_not_grow_with_the_batch(
    on_gpu, simulated_gpu, name, options, downloads
):
    decoder = load_decoder(name, **options)
    engine = Engine(on_gpu, decoder, EngineSettings(gen_length=32, batch_size=3))
    for index, prompt in enumerate(totals_prompts(3)):
        engine.add(Prompt(str(index), on_gpu.encode(prompt)))
    for _ in range(3):  # the first read of each statistic costs a transfer
        simulated_gpu.waits.clear()
        simulated_gpu.counts.clear()
        assert not engine.step()
    waits = simulated_gpu.waits
    assert waits.keys() <= {"download", "upload", "event", "device"}
    assert waits["download"] == downloads
    assert waits["upload"] == simulated_gpu.counts["capture"]  # which is on neither clock
