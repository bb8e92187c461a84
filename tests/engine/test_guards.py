"""A decoder cannot corrupt the canvas, on any kind of model."""

from dataclasses import replace

import numpy as np
import pytest

from dllm_bench import Decoder, generate, load_model
from dllm_bench.decoder_api import BlockCausalDecoder
from dllm_bench.decoders.native import Native
from dllm_bench.errors import DecodeError

LENGTH, SIZE = 8, 4


@pytest.fixture(scope="module", params=["tiny_masked", "tiny_llada2"])
def model(request):
    return load_model(request.param, "cpu")


def decode(model, act):
    """`act(canvas, prediction)` follows the first pass, whose prediction then fills the rest."""

    class Meddling(BlockCausalDecoder if model.card.kind == "block_causal" else Decoder):
        def decode(self, canvas):
            prediction = yield canvas.predict()
            request = act(canvas, prediction)
            if request:
                yield request
            canvas.commit(prediction.at(canvas.masks()).best(canvas.length))

    return generate(model, Meddling(), [[10, 11]], LENGTH)[0]


def stale_request(canvas, _):
    request = canvas.predict()
    canvas.truncate(2)
    return request


ON_MASKS = {
    "read-only": [
        lambda c, p: p.tokens.fill(c.mask_id),
        lambda c, p: p.positions[::-1].sort(),
        lambda c, p: p.best(2).tokens.fill(9),
        lambda c, p: np.random.default_rng(0).shuffle(p.best(3).positions),
        lambda c, p: p.logits.positions.fill(0),
        lambda c, p: c.predict().positions.fill(0),
        lambda c, p: c.prompt_ids.fill(9),
    ],
    "the mask token": [lambda c, p: c.commit(replace(p[0], tokens=np.array([c.mask_id])))],
    "outside the vocabulary": [lambda c, p: c.commit(replace(p[0], tokens=np.array([-1])))],
    "outside the canvas": [lambda c, p: c.commit(replace(p[0], positions=np.array([-1])))],
    "whole numbers": [lambda c, p: c.commit(replace(p, tokens=p.confidence / 2))],
    "twice": [lambda c, p: c.commit(p[[1, 1]])],
    "only the engine may change": [
        lambda c, p: setattr(c, "committed", c.length),
        lambda c, p: setattr(c, "length", 1),
        lambda c, p: setattr(c, "revises", True),
    ],
    "cut the canvas between": [stale_request],
}


def cases(acts):
    return [(cause, act) for cause in acts for act in acts[cause]]


@pytest.mark.parametrize(("cause", "act"), cases(ON_MASKS))
def test_meddling_with_a_masked_canvas_is_refused(model, cause, act):
    with pytest.raises(DecodeError, match=f"Meddling failed: .*{cause}.*test_guards.py"):
        decode(model, act)


def test_every_other_array_is_the_decoders_own_copy(model):
    def scribble(canvas, prediction):
        statistics = ("confidence", "entropy", "margin", "logit_margin", "held_probability")
        for name in statistics:
            before = getattr(prediction, name).tolist()
            getattr(prediction, name).fill(-1)
            assert getattr(prediction, name).tolist() == before
        for array in (canvas.tokens, canvas.masks(), canvas.filled(), prediction.score()):
            array.fill(3)
        prediction.logits.reduce(lambda rows: rows.zero_().sum(dim=1))
        assert prediction.logits.reduce(lambda rows: rows.amax(dim=1)).all()

    assert decode(model, scribble).token_ids == decode(model, lambda *_: None).token_ids


def test_shadows_and_rules_get_no_array_that_the_engine_reads(tiny):
    class Meddling(Decoder):
        def decode(self, canvas):
            positions = np.array([1, 2])
            prediction = yield canvas.predict(shadows=positions)
            positions[:] = 0
            assert prediction.shadows.positions.tolist() == [1, 2]
            yield canvas.predict(sees=lambda query, key: key.position.fill(0))

    with pytest.raises(DecodeError, match="read-only"):
        generate(tiny, Meddling(), [[10]], LENGTH)


def decode_blocks(gemma, act):
    class Meddling(Native):
        def decode_blocks(self, canvas):
            canvas.admit(1)
            [prediction] = yield canvas.denoise([1])
            yield act(canvas, prediction) or canvas.denoise([1])

    return generate(gemma, Meddling(canvas_length=SIZE), [[10]], LENGTH)


def with_live(**values):
    return lambda canvas, _: vars(canvas.live[0]).update(values)


ON_BLOCKS = {
    "read-only": [
        lambda c, p: p.top.fill(9),
        lambda c, p: p.sampled.sort(),
        lambda c, p: p.entropy.fill(0),
    ],
    "outside the vocabulary": [
        lambda c, p: c.commit(p.top + 10**6),
        lambda c, p: c.live[0].tokens.fill(-1),
    ],
    "whole numbers": [lambda c, p: c.commit(p.top + 0.5)],
    "3 tokens for 4 positions": [lambda c, p: c.commit(p.top[:3]), with_live(tokens=[9, 9, 9])],
    "lacks a token for each": [with_live(tokens=9)],
    "had not admitted": [lambda c, p: c.commit(p.top) or c.commit(p.top)],
    "past the end": [lambda c, p: c.live.extend(c.live * 2) or c.denoise([1] * 3)],
    "one temperature for each": [lambda c, p: c.admit(1)],
    "above 0": [lambda c, p: c.denoise([0]), lambda c, p: c.denoise([np.nan])],
    "a signal": [lambda c, p: setattr(c.live[0], "signal", p.signal[:1])],
    "only the engine may change": [lambda c, p: setattr(c, "committed", c.length)],
}


@pytest.mark.parametrize(("cause", "act"), cases(ON_BLOCKS))
def test_meddling_with_a_uniform_canvas_is_refused(gemma, cause, act):
    with pytest.raises(DecodeError, match=f"Meddling failed: .*{cause}.*test_guards.py"):
        decode_blocks(gemma, act)


def test_a_block_that_is_committed_without_a_pass_reaches_the_model(gemma):
    def entropy_after(first_block, has_pass):
        class Forcing(Native):
            def decode_blocks(self, canvas):
                canvas.admit(1)
                if has_pass:
                    yield canvas.denoise([1])
                canvas.commit(first_block)
                canvas.admit(1)
                canvas.live[0].tokens[:] = 9
                [prediction] = yield canvas.denoise([1])
                seen.append(prediction.entropy)
                canvas.commit(prediction.top)

        seen = []
        [result] = generate(gemma, Forcing(canvas_length=SIZE), [[10]], LENGTH)
        assert [block["passes"] for block in result.blocks] == [has_pass, 1]
        return seen[0]

    forced = np.arange(20, 24)
    np.testing.assert_allclose(entropy_after(forced, False), entropy_after(forced, True), atol=1e-3)
