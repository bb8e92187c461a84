"""SDAR, Fast-dLLM v2 and autoregressive models: their own decoders, and plain ones on them."""

import json
from dataclasses import replace
from itertools import groupby

import numpy as np
import pytest
import torch
from commandline import read_jsonl
from scripted import answers

from dllm_bench import BenchError, Decoder, generate, load_decoder, load_model
from dllm_bench.config.sweep import resolve_runs
from dllm_bench.engine.pairing import check_pair
from dllm_bench.engine.results import UNSEEN
from dllm_bench.engine.settings import EngineSettings
from dllm_bench.errors import ConfigError
from dllm_bench.models.card import AutoregressiveCard
from dllm_bench.runs.plan import plan_runs

FAMILIES = ["sdar", "fast_dllm_v2"]
# They end before, on and after the edge of a block, of 4 and of 32.
PROMPTS = [list(range(10, 10 + length)) for length in (3, 32, 37)]


@pytest.fixture(scope="module")
def models(shared):
    return {
        family: load_model(shared / "reference" / family, "cpu", "float32", kernels="plain")
        for family in FAMILIES
    }


@pytest.fixture(scope="module")
def causal():
    """tiny_llada2's weights under a causal mask: nonsense, but a true autoregressive model."""
    model = load_model("tiny_llada2", "cpu", "float32", kernels="plain")
    card = model.card
    fields = (card.checkpoint, card.codec, card.vocabulary, card.end_ids, card.context_length)
    return replace(model, card=AutoregressiveCard(*fields))


def check_records(model, cases, batch_size):
    def setting(case):
        return json.dumps([case["decoder"], case["options"], case["gen_length"]])

    assert len(cases) == 26
    for key, group in groupby(sorted(cases, key=setting), setting):
        name, options, gen_length = json.loads(key)
        alike = list(group)
        prompts = [case["question"] for case in alike]
        if batch_size > 1:
            prompts.append([7, 8])  # which ends at another time
        decoder = load_decoder(name, **options)
        results = generate(model, decoder, prompts, gen_length, batch_size=batch_size)
        for result, case in zip(results, alike, strict=False):
            assert result.prompt_ids == case["prompt_ids"]
            assert (result.token_ids, result.passes) == (case["output_ids"], case["passes"]), key
            assert result.encoder_passes.get("prefill", 0) == case["prefills"]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("kernels", "batch_size"), [("plain", 1), ("static", 4)])
def test_the_authors_decodes(shared, family, kernels, batch_size):
    model = load_model(shared / "reference" / family, "cpu", "float32", kernels=kernels)
    check_records(model, read_jsonl(shared / f"reference/{family}-decodes.jsonl"), batch_size)


@pytest.mark.cuda
@pytest.mark.parametrize("family", FAMILIES)
def test_a_gpu_decodes_as_the_cpu_does(shared, models, family):
    model = load_model(shared / "reference" / family, "cuda", "float32")
    decoder = load_decoder(family, **({"block_cache": True} if family != "sdar" else {}))
    found = generate(model, decoder, PROMPTS, 12, batch_size=2)
    assert answers(found) == answers(generate(models[family], decoder, PROMPTS, 12))
    assert model.runner.fallbacks == []


class Surest(Decoder):
    """Written with no thought of blocks."""

    def decode(self, canvas):
        while canvas.has_masks():
            prediction = yield canvas.predict()
            canvas.commit(prediction.best(1))


@pytest.mark.parametrize(
    ("family", "own", "plain"),
    [
        ("sdar", {}, load_decoder("vanilla")),
        ("sdar", {}, Surest()),
        ("sdar", {}, load_decoder("klass", threshold=1)),
        ("fast_dllm_v2", {}, load_decoder("vanilla", block_length=8)),
        ("fast_dllm_v2", {"sub_block_length": 32}, Surest()),
        (
            "fast_dllm_v2",
            {"sub_block_length": 32},
            load_decoder("eb_sampler", gamma=0, rank="confidence"),
        ),
    ],
)
def test_a_plain_decoder_at_one_token_a_pass_is_the_authors_static_decoding(
    models, family, own, plain
):
    expected = generate(models[family], load_decoder(family, threshold=1, **own), PROMPTS, 20)
    found = generate(models[family], plain, PROMPTS, 20, stop_at_eos=True, batch_size=3)
    assert answers(found) == answers(expected)


def test_klass_follows_the_short_blocks_of_a_shifted_model(models):
    results = generate(models["fast_dllm_v2"], load_decoder("klass", threshold=0.2), PROMPTS, 36)
    assert all(result.passes < result.committed_tokens for result in results)


def test_the_block_length_is_the_checkpoints(shared, models):
    longer = load_model(
        shared / "reference/sdar", "cpu", "float32", kernels="plain", block_length=8
    )
    for name in ("sdar", "llada2_threshold"):
        explicit = generate(models["sdar"], load_decoder(name, block_length=8), PROMPTS, 16)
        assert answers(generate(longer, load_decoder(name), PROMPTS, 16)) == answers(explicit)
        by_fours = generate(models["sdar"], load_decoder(name), PROMPTS, 16)
        assert answers(by_fours) != answers(explicit)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("sdar", {"denoising_steps": 3}, "denoising_steps=3 must divide the block length, 4"),
        ("fast_dllm_v2", {}, "sub_block_length=8 must divide the block length, 4"),
        ("autoregressive", {}, "needs an autoregressive model"),
    ],
)
def test_options_that_do_not_fit_the_checkpoint_are_refused(models, name, options, message):
    with pytest.raises(ConfigError, match=message):
        generate(models["sdar"], load_decoder(name, **options), PROMPTS, 8)


def test_a_later_request_that_cannot_be_served_is_refused_from_the_card_alone(models):
    class Shadowing(Decoder):
        def decode(self, canvas):
            canvas.commit((yield canvas.predict()))
            yield canvas.predict(shadows=[0])

    card = models["sdar"].card
    check_pair(card, Surest(), EngineSettings())
    with pytest.raises(ConfigError, match=r"`shadows`, which block_causal models cannot serve"):
        check_pair(card, Shadowing(), EngineSettings())


@pytest.mark.parametrize("family", FAMILIES)
def test_a_trace_has_a_row_for_each_pass_and_changes_nothing(models, family):
    decoder = load_decoder(family, **({"block_cache": True} if family != "sdar" else {}))
    plain, traced = (
        generate(models[family], decoder, PROMPTS, 36, trace=on) for on in (False, True)
    )
    assert answers(traced) == answers(plain)
    for result in traced:
        assert result.trace.top_token.shape == (result.passes, len(result.token_ids))
        assert result.trace.canvas[-1].tolist() == result.token_ids
        assert UNSEEN not in result.trace.commit_pass


def test_an_answer_that_the_prefill_ends_has_no_pass(models):
    model = models["fast_dllm_v2"]
    first = int(model.logits(PROMPTS[1])[-1].argmax())
    ending = replace(model, card=replace(model.card, end_ids=(first,)))
    [result] = generate(ending, load_decoder("fast_dllm_v2"), PROMPTS[1:2], 8, trace=True)
    assert (result.token_ids, result.passes, result.encoder_passes) == ([first], 0, {"prefill": 1})
    assert result.trace.top_token.shape == (0, 1)


def greedy(model, prompt, length):
    """With no cache, and none of the engine."""
    tokens = list(prompt)
    while len(tokens) < len(prompt) + length and tokens[-1] not in model.card.end_ids:
        tokens.append(int(model.logits(tokens)[-1].argmax()))
    return tokens[len(prompt) :]


def test_an_autoregressive_token_costs_one_pass_over_one_position(causal):
    prompts = [[9], *PROMPTS]
    results = generate(
        causal, load_decoder("autoregressive"), prompts, 12, batch_size=3, trace=True
    )
    for prompt, result in zip(prompts, results, strict=True):
        tokens = result.token_ids
        assert tokens == greedy(causal, prompt, 12)
        assert result.passes == result.computed_positions == result.committed_tokens == len(tokens)
        assert np.diag(result.trace.top_token).tolist() == tokens
        assert result.trace.commit_pass.tolist() == list(range(len(tokens)))


def test_it_stops_at_an_end_token_unless_those_are_banned(causal):
    third = greedy(causal, PROMPTS[0], 3)[-1]
    ending = replace(causal, card=replace(causal.card, end_ids=(third,)))
    [ended] = generate(ending, load_decoder("autoregressive"), PROMPTS[:1], 12)
    assert ended.ended and ended.passes <= 3
    [banned] = generate(ending, load_decoder("autoregressive", end_tokens="ban"), PROMPTS[:1], 12)
    assert banned.passes == 12 and third not in banned.token_ids


def test_sampled_tokens_follow_the_model_and_ignore_the_batch(causal):
    decoder = load_decoder("autoregressive", temperature=2, top_k=3)
    results = generate(causal, decoder, [[9]] * 200, 1, batch_size=50)
    top = (causal.logits([9])[-1] / 2).topk(3)
    drawn = torch.tensor([result.token_ids[0] for result in results])
    shares = (drawn[:, None] == top.indices).double().mean(dim=0)
    np.testing.assert_allclose(shares, top.values.softmax(dim=0), atol=0.1)
    alone, batched = (generate(causal, decoder, PROMPTS, 8, batch_size=size) for size in (1, 3))
    assert answers(alone) == answers(batched)


def test_an_autoregressive_model_is_never_given_an_open_position(causal):
    class Skipping(Decoder):
        model_kinds = ("autoregressive",)

        def decode(self, canvas):
            yield canvas.predict([1])

    with pytest.raises(BenchError, match="has no mask token"):
        generate(causal, Skipping(), PROMPTS[:1], 4)


def test_check_has_a_toy_for_each_familys_decoder(bench):
    arguments = ["decoder=autoregressive,sdar,fast_dllm_v2", "gen_length=4", "limit=2"]
    outcome = bench.call("check", *arguments)
    assert (outcome.status, outcome.out.count(" ok")) == (0, 15)


def test_a_typed_block_length_that_the_model_would_cut_is_refused():
    def plan(decoder):
        overrides = ["model=tiny_llada2", f"decoder={decoder}", "decoder.block_length=64"]
        return plan_runs(resolve_runs([*overrides, "limit=1"]))

    assert plan("sdar")
    with pytest.raises(
        ConfigError, match=r"longer than the blocks of tiny_llada2.*model.block_len"
    ):
        plan("eb_sampler")
