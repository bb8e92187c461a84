"""EB-Decode, AdaBlock and Learn2PD, on hand-worked cases and with scripted routers."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scripted import commits_by_pass, scripted, with_confidences

from dllm_bench import generate, load_decoder, load_model, load_task
from dllm_bench.decoder_api import Batched
from dllm_bench.decoders.eb_decode import EbDecode
from dllm_bench.decoders.learn2pd import Learn2Pd

PROMPT, WORD = [10, 11], 50
CACHES = ["none", "prefix", "dual"]


def with_routers(decoder_class, routers, **options):
    """The decoder, with functions in place of trained routers."""

    class Scripted(decoder_class):
        def find_routers(self, card, gen_length):
            return {}

        def bound_to(self, model, gen_length):
            return self

    decoder = Scripted(**options)
    for name, router in routers.items():
        setattr(decoder, f"_{name}", router)
    return decoder


def eb(ready=(), final=(), **options):
    @Batched
    def readiness(items):
        return [np.where(np.isin(masks.positions, ready), 0.51, 0.5) for (masks,) in items]

    @Batched
    def is_final(items):
        return [np.isin(open.positions, final) for open, _ in items]

    return with_routers(EbDecode, {"readiness": readiness, "is_final": is_final}, **options)


def decode(model, decoder, confidences, tokens=None):
    script = with_confidences(model, tokens or [WORD] * len(confidences), confidences)
    model = scripted(model, script)
    [result] = generate(model, decoder, [PROMPT], len(confidences), trace=True)
    return commits_by_pass(result), model.network.calls[1::2]


@pytest.mark.parametrize(
    ("ready", "options", "block"),
    [
        ([1, 2, 4], {}, [1, 2, 4]),
        ([1, 2, 4, 9], {}, [1, 2, 4, 9]),  # a gap of 5 is allowed
        ([1, 2, 4, 10], {}, [1, 2, 4]),
        ([1, 2, 4, 10], {"max_gap": None}, [1, 2, 4, 10]),
        ([1, 2, 4, 5], {}, [1, 2, 4]),  # 5 is predicted to be an end token
        ([1, 2, 4, 5], {"skip_end_tokens": False}, [1, 2, 4, 5]),
        ([1, 2, 9, 10], {}, [0, 1, 2, 3]),  # too few are left before the gap
        ([1, 2], {"min_block": 0}, [1, 2]),
        ([], {"min_block": 0}, [0, 1, 2, 3]),
        ([1, 2, 4], {"lbs": False}, [0, 1, 2, 3]),
        ([1, 2, 4], {"min_block": 12}, list(range(12))),  # so few masks that all are taken
    ],
)
def test_block_selection(tiny, ready, options, block):
    tokens = [WORD] * 5 + [tiny.card.end_ids[0]] + [WORD] * 6
    decoder = eb(ready, **{"min_block": 3, "block_length": 4} | options)
    assert decode(tiny, decoder, [0.99] * 12, tokens)[0][0] == block


def test_the_block_stays_until_it_is_full_and_lps_adds_to_the_threshold(tiny):
    confidences, options = [0.5, 0.95, 0.3, 0.6, 0.99], {"ready": [0, 1, 2, 3], "min_block": 2}
    assert decode(tiny, eb(final=[2], **options), confidences)[0] == [[1, 2], [3], [0], [4]]
    assert decode(tiny, eb(final=[2], lps=False, **options), confidences)[0] == [
        [1],
        [3],
        [0],
        [2],
        [4],
    ]


@pytest.mark.parametrize(
    ("cache", "span"), [("none", (0, 10)), ("prefix", (3, 10)), ("dual", (3, 7))]
)
def test_caches_hold_what_lies_outside_the_block(tiny, cache, span):
    _, [_, [second], *_] = decode(tiny, eb([1, 4], min_block=2, cache=cache), [0.5] * 8)
    assert (second.start, second.start + len(second.tokens)) == span


@pytest.mark.parametrize("cache", CACHES)
def test_with_no_lps_and_a_selector_that_falls_back_it_is_fast_dllm(random_model, cache):
    options = {"block_length": 12, "threshold": 0.5, "cache": cache}
    prompts = [PROMPT, PROMPT * 5]
    ours, switched_off, fast = (
        [
            (each.token_ids, each.passes_by_kind)
            for each in generate(random_model, decoder, prompts, 30)
        ]
        for decoder in (
            eb(lps=False, **options),
            load_decoder("eb_decode", lbs=False, lps=False, **options),
            load_decoder("fast_dllm", **options),
        )
    )
    assert ours == switched_off == fast


@pytest.mark.parametrize(
    ("breaks", "first_block"),
    [({1: 0.95, 3: 0.99}, 4), ({1: 0.99, 3: 0.95}, 2), ({2: 0.29}, 6), ({4: 0.99}, 6), ({}, 6)],
)
def test_adablock_ends_a_block_at_the_surest_line_break_in_reach(tiny, breaks, first_block):
    [newline] = tiny.card.codec.tokenize(".\n")
    tokens = [newline if at in breaks else WORD for at in range(16)]
    confidences = [breaks.get(at, 0.99) for at in range(16)]
    decoder = load_decoder("adablock", block_length=6, threshold=0.2)
    assert decode(tiny, decoder, confidences, tokens)[0][0] == list(range(first_block))


def test_learn2pd_shows_its_filter_the_whole_block(tiny):
    seen = []

    @Batched
    def last_only(items):
        [(whole,)] = items
        seen.append(whole.confidence.round(2).tolist())
        return [np.array([0, 0.96, 0.97])]

    decoder = with_routers(Learn2Pd, {"filter": last_only}, block_length=3)
    assert decode(tiny, decoder, [0.7, 0.6, 0.5])[0] == [[0, 2], [1]]
    assert seen == [[0.7, 0.6, 0.5]] * 2


@given(st.data(), st.integers(1, 20), st.sampled_from([0, 1, 1e4]), st.sampled_from(CACHES))
def test_they_end_on_any_logits_with_any_routers(tiny, data, length, scale, cache):
    def script(sequence):
        random = torch.Generator().manual_seed(int(sequence.sum()))
        return scale * torch.randn(len(sequence), tiny.card.vocabulary, generator=random)

    positions, size = st.lists(st.integers(0, length)), st.integers(1, 9)
    common = {"cache": cache, "block_length": data.draw(size)}
    common["end_tokens"] = data.draw(st.sampled_from(["keep", "ban", "last"]))
    selected = eb(
        data.draw(positions), data.draw(positions), min_block=data.draw(size) - 1, **common
    )
    picks = data.draw(positions)
    picked = Batched(lambda items: [np.isin(whole.positions, picks) for (whole,) in items])
    filtered = with_routers(Learn2Pd, {"filter": picked}, **common)
    for decoder in (selected, filtered):
        [result] = generate(scripted(tiny, script), decoder, [PROMPT], length)
        assert (result.committed_tokens, result.passes <= length) == (length, True)


@pytest.mark.parametrize("name", ["eb_decode", "learn2pd"])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_the_shipped_routers(name, device):
    """Most answers are right, in few passes: committing all, or one, would not give both."""
    model, task = load_model("tiny_masked", device), load_task("sudoku", protocol="tiny")
    items = task.select(10).items
    decoder, prompts = load_decoder(name, block_length=16), [item.prompt for item in items]
    results = generate(model, decoder, prompts, 32, True, batch_size=10)
    assert sum(task.grade(i.row, r.text).correct for i, r in zip(items, results, strict=True)) >= 5
    assert sum(each.passes for each in results) < 10 * 16
