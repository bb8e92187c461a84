"""LLaDA-2's samplers and the original FlowBlock, with the engine's part of them."""

import json
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
import pytest
import torch
from commandline import read_jsonl
from hypothesis import given, settings
from hypothesis import strategies as st
from replay import use_recorded_graphs
from scripted import totals_prompts

from dllm_bench import BenchError, generate, load_decoder, load_model
from dllm_bench.decoder_api import BlockCausalDecoder
from dllm_bench.decoders.flowblock import FlowBlock, OriginalFlowBlock
from dllm_bench.engine.results import UNSEEN

PROMPTS = [*totals_prompts(2), [9, 10, 11], list(range(20, 52))]
WORDS = np.arange(10, 14)


@pytest.fixture(scope="module")
def llada2():
    return load_model("tiny_llada2", "cpu", "float32")


def outcomes(results):
    return [(result.token_ids, result.passes, result.edits) for result in results]


@dataclass
class Scripted:
    """A network whose logits are `rule(tokens seen, position)`: a token and its probability."""

    vocabulary: int
    rule: object

    def __call__(self, segments):
        logits = []
        for segment in segments:
            for row in segment.rows:
                token, probability = self.rule(segment.tokens[: segment.stops[row]], row)
                logits.append(np.full(self.vocabulary, (1 - probability) / (self.vocabulary - 2)))
                logits[-1][token] = probability
        return torch.from_numpy(np.log(logits))


def scripted(model, rule, decoder, prompt, gen_length, **keywords):
    model = replace(model, network=Scripted(model.card.vocabulary, rule))
    uncached = decoder.model_copy(update={"cache": "none"})
    return generate(model, uncached, [prompt], gen_length, **keywords)[0]


def restless(seed, end_id):
    """Its opinion changes with any token that it sees, so that edits rarely settle."""

    def rule(seen, position):
        random = np.random.default_rng([seed, position, *seen])
        token = end_id if random.random() < 0.03 else random.choice(WORDS)
        return token, random.uniform(0.1, 0.99)

    return rule


@pytest.mark.parametrize(
    ("kernels", "batch_size", "stop_at_eos"), [("plain", 1, False), ("static", 4, True)]
)
def test_the_makers_decodes(shared, kernels, batch_size, stop_at_eos):
    model = load_model(shared / "reference/llada2", "cpu", "float32", kernels=kernels)
    cases = read_jsonl(shared / "reference/llada2-decodes.jsonl")
    assert len(cases) == 32

    def setting(case):
        return json.dumps([case["decoder"], case["options"], case["gen_length"]])

    for key, group in groupby(sorted(cases, key=setting), setting):
        (name, options, gen_length), alike = json.loads(key), list(group)
        # Other prompts join the batch, and end at other times.
        prompts = [case["question"] for case in alike] + [[7, 8]] * (batch_size > 1)
        decoder = load_decoder(name, **options)
        results = generate(model, decoder, prompts, gen_length, stop_at_eos, batch_size=batch_size)
        results = results[: len(alike)]
        assert [result.prompt_ids for result in results] == [case["prompt_ids"] for case in alike]
        assert outcomes(results) == [(c["output_ids"], c["passes"], c["edits"]) for c in alike], key


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("llada2_threshold", {"threshold": 0.6}),
        ("token_editing", {"threshold": 0.3, "edit_threshold": 0, "max_post_steps": 1}),
        ("flowblock", {"window": 3, "gate": 0, "max_post_steps": 2}),
    ],
)
def test_the_cache_a_batch_and_a_replayed_graph_change_nothing(llada2, monkeypatch, name, options):
    cached, uncached = (
        load_decoder(name, block_length=16, cache=cache, **options) for cache in ("prefix", "none")
    )
    expected, found = (generate(llada2, decoder, PROMPTS, 40) for decoder in (uncached, cached))
    assert outcomes(found) == outcomes(expected)
    assert found[0].computed_positions < expected[0].computed_positions / 2
    assert [result.encoder_passes.get("prefill") for result in found] == [1, 1, None, 1]
    captures = use_recorded_graphs(monkeypatch)
    static = load_model("tiny_llada2", "cpu", "float32", kernels="static")
    replayed = generate(static, cached, PROMPTS, 40, batch_size=3)
    assert outcomes(replayed) == outcomes(expected)
    assert captures
    assert {result.static_path for result in replayed} == {"static+graphs"}


def test_only_a_block_that_its_last_pass_changed_is_computed_again(llada2):
    def computed(name):
        [result] = generate(llada2, load_decoder(name, block_length=16), PROMPTS[:1], 64)
        return result.computed_positions // 16 - result.passes, len(result.blocks)

    assert computed("token_editing")[0] == 0
    recomputed, blocks = computed("llada2_threshold")
    assert recomputed == blocks - 1 > 0


def test_the_cache_is_exact_for_a_decoder_that_goes_back(llada2):
    class Revisiting(BlockCausalDecoder):
        revises = True

        def decode(self, canvas):
            first, *_, last = blocks = canvas.blocks(self.block_length)
            for block in blocks:
                canvas.commit((yield canvas.predict(block)))
            canvas.replace((list(first), 12))
            canvas.replace((yield canvas.predict(last, committed=True)))

    expected, found = (
        generate(llada2, Revisiting(block_length=8, cache=cache), PROMPTS[:2], 24)
        for cache in ("none", "prefix")
    )
    assert outcomes(found) == outcomes(expected)
    assert all(result.token_ids[0] == 12 for result in found)


OPTIONS = st.fixed_dictionaries(
    {
        "block_length": st.integers(1, 6),
        "threshold": st.floats(0, 1),
        "edit_threshold": st.floats(0, 1),
        "max_post_steps": st.integers(0, 3),
        "eos_early_stop": st.booleans(),
    }
)
SIZES = st.tuples(st.integers(1, 9), st.integers(1, 14))


@settings(max_examples=40)
@given(st.integers(0, 999), OPTIONS, SIZES, st.booleans())
def test_a_window_of_one_is_token_editing(llada2, seed, options, sizes, stop_at_eos):
    rule, prompt = restless(seed, llada2.card.end_ids[0]), [9] * sizes[0]
    editing, flowing = (
        scripted(llada2, rule, decoder, prompt, sizes[1], stop_at_eos=stop_at_eos)
        for decoder in (load_decoder("token_editing", **options), FlowBlock(window=1, **options))
    )
    assert outcomes([flowing]) == outcomes([editing])


@settings(max_examples=80)
@given(st.integers(0, 999), OPTIONS, SIZES, st.integers(1, 4), st.floats(0, 1))
def test_flowblock_ends_and_never_changes_a_retired_block(
    llada2, seed, options, sizes, window, gate
):
    history = []

    class Watched(OriginalFlowBlock):
        def decode(self, canvas):
            decoding, reply = super().decode(canvas), None
            while True:
                try:
                    request = decoding.send(reply)
                except StopIteration:
                    return history.append((canvas.length, canvas.tokens))
                history.append((request.positions[0], canvas.tokens))
                reply = yield request

    decoder, rule = (
        Watched(window=window, gate=gate, **options),
        restless(seed, llada2.card.end_ids[0]),
    )
    result = scripted(llada2, rule, decoder, [9] * sizes[0], sizes[1])
    starts, final = [start for start, _ in history], history[-1][1]
    assert starts == sorted(starts)
    assert all((tokens[:start] == final[:start]).all() for start, tokens in history)
    assert llada2.card.mask_id not in final
    assert result.passes <= len(final) + len(result.blocks) * (options["max_post_steps"] + 1)
    assert max(map(int, result.passes_by_width)) <= window


@pytest.mark.parametrize(("gate", "widths"), [(0.5, {"1": 1, "2": 3}), (0.51, {"1": 6})])
def test_the_gate_reads_the_share_of_masks_that_cleared_the_threshold(llada2, gate, widths):
    def rule(seen, position):
        """In the first block, two masks clear the threshold and two are forced."""
        return 10, 0.3 if position in (6, 7) else 0.9

    result = scripted(llada2, rule, FlowBlock(block_length=4, gate=gate), [9] * 4, 8)
    assert result.passes_by_width == widths


def test_a_change_reopens_the_later_block(llada2):
    mask_id = llada2.card.mask_id

    def rule(seen, position):
        """The second block's tokens are 11 until the first block is full, and then 12."""
        if position < 8:
            return 10, 0.3
        return 11 if mask_id in seen[:8] else 12, 0.9

    decoder = FlowBlock(block_length=4, gate=0, max_post_steps=1)
    result = scripted(llada2, rule, decoder, [9] * 4, 8)
    assert outcomes([result]) == [([10] * 4 + [12] * 4, 5, 4)]
    assert [(block["passes"], block["warm_up_passes"]) for block in result.blocks] == [
        (5, 0),
        (0, 4),
    ]


@pytest.mark.parametrize("name", ["llada2_threshold", "token_editing", "flowblock"])
def test_an_answer_stops_after_the_block_of_its_own_end_token(llada2, name):
    [end] = llada2.card.end_ids

    def run(stop_at_eos, **options):
        def rule(seen, position):
            return (end, 0.99) if position == 5 else (10, 0.4 - position / 100)

        decoder = load_decoder(name, block_length=4, **options)
        result = scripted(llada2, rule, decoder, [9, end], 11, stop_at_eos=stop_at_eos)
        return result.token_ids, result.committed_tokens

    assert run(False) == run(True) == ([10, 10, 10, end], 6)
    assert run(True, eos_early_stop=False)[0] == [10, 10, 10, end]
    assert run(False, eos_early_stop=False) == ([10, 10, 10, end], 14)


def test_a_trace_covers_the_answer_and_changes_nothing(llada2):
    decoder = load_decoder("flowblock", block_length=16, gate=0)
    plain, traced = (generate(llada2, decoder, PROMPTS[:2], 64, trace=on) for on in (False, True))
    assert outcomes(traced) == outcomes(plain)
    for result in traced:
        assert result.trace.top_token.shape == (result.passes, len(result.token_ids))
        assert result.trace.canvas[-1].tolist() == result.token_ids
        assert UNSEEN not in result.trace.commit_pass


def test_what_a_block_causal_model_cannot_do_is_refused(llada2):
    class Refreshing(BlockCausalDecoder):
        def decode(self, canvas):
            yield canvas.predict(refresh=True)

    for decoder, message in [
        (Refreshing(), "the engine owns the cache"),
        (load_decoder("fast_dllm", cache="dual"), "keeps a cache of its own"),
        (load_decoder("wino"), "for its shadows, .* works with .*flowblock, .*token_editing"),
        (load_decoder("vanilla", steps=8), "steps does not apply to a block_causal"),
        (load_decoder("flowblock", promote="tokens"), "promote does not apply to a block_causal"),
        (load_decoder("token_editing", block_length=5000), "exceeds the model's context"),
    ]:
        with pytest.raises(BenchError, match=message):
            generate(llada2, decoder, [[9]], 8)


@pytest.mark.cuda
def test_a_gpu_decodes_as_the_cpu_does(llada2):
    decoder, prompts = load_decoder("flowblock", block_length=16), PROMPTS[:2]
    exact, usual = (load_model("tiny_llada2", "cuda", dtype) for dtype in ("float32", "auto"))
    found = generate(exact, decoder, prompts, 64, batch_size=2)
    assert outcomes(found) == outcomes(generate(llada2, decoder, prompts, 64))
    assert all("Total" in result.text for result in generate(usual, decoder, prompts, 64))
    assert exact.runner.fallbacks == usual.runner.fallbacks == []
