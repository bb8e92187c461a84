"""The four kinds of idea that a decoder can express, and what the engine counts or refuses."""

import numpy as np
import pytest
import torch
from checkpoints import write_bert
from hypothesis import given, settings
from hypothesis import strategies as st

from dllm_bench import BenchError, Decoder, generate, load_model
from dllm_bench.engine.masked import canvas as canvas_module
from dllm_bench.engine.masked import device_rows
from dllm_bench.metrics.traces import completion, trace_counts

PROMPT, LENGTH = [10, 11, 12, 13, 14], 8


def decode(model, script, can_revise=True, **keywords):
    """Runs a generator function as a decoder, and then fills whatever it left."""

    class Scripted(Decoder):
        revises = can_revise

        def decode(self, canvas):
            yield from script(canvas)
            if canvas.has_masks():
                canvas.commit((yield canvas.predict()))

    return generate(model, Scripted(), [PROMPT], LENGTH, **keywords)[0]


@pytest.fixture(scope="module", params=["plain", "static"])
def model(request, random_model):
    return load_model(random_model.card.checkpoint.folder, "cpu", "float64", kernels=request.param)


def probabilities(model, canvas_tokens):
    """By canvas position, straight from the network."""
    logits = model.logits([*PROMPT, *canvas_tokens]).clone()
    logits[:, model.card.mask_id] = -torch.inf
    start = len(PROMPT) - model.card.shift
    return logits[start : start + len(canvas_tokens)].softmax(dim=1).numpy()


def close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-9)


def test_revisions_are_counted_and_traced(model):
    def script(canvas):
        yield canvas.predict()
        canvas.commit((range(4), [20, 21, 22, 23]))
        yield canvas.predict(range(4), committed=True)
        canvas.replace(([0, 1], [20, 30]))
        canvas.remask([2, 3])
        yield canvas.predict()
        canvas.commit((range(2, LENGTH), 40))
        yield canvas.predict(committed=True)
        canvas.replace(([7], [41]))

    result = decode(model, script, trace=True)
    assert result.token_ids == [20, 30, 40, 40, 40, 40, 40, 41]
    assert (result.edits, result.remasked, result.committed_tokens, result.passes) == (2, 2, 8, 4)
    assert result.trace.commit_pass.tolist() == [0, 1, 2, 2, 2, 2, 2, 3]
    assert completion(result.trace, LENGTH).tolist() == [0, 0.5, 0.25, 1]
    by_stage = trace_counts(result.trace, result.token_ids)["by_stage"]
    assert (sum(by_stage["committed"]), sum(by_stage["passes"])) == (LENGTH, 4)


def test_an_early_stop_waits_until_the_answer_cannot_change(model):
    end = model.card.end_ids[0]

    def script(canvas):
        yield canvas.predict()
        canvas.commit(([0, 1, 2], [20, end, end]))
        yield canvas.predict()
        canvas.replace(([1], [21]))
        canvas.finalise(3)
        yield canvas.predict()

    result = decode(model, script, stop_at_eos=True)
    assert (result.token_ids[:3], result.passes) == ([20, 21, end], 2)


def test_distributions_are_reduced_in_chunks_and_matched_by_position(model, monkeypatch):
    monkeypatch.setattr(device_rows, "VALUES_AT_ONCE", 2 * model.card.vocabulary)

    def script(canvas):
        first = yield canvas.predict()
        p, before = probabilities(model, canvas.tokens), first.probabilities
        close(first.probability_of(range(20, 28)), p[range(8), range(20, 28)])
        close(first.logits.reduce(lambda rows: rows.softmax(dim=1)[:, 30:33]), p[:, 30:33])
        canvas.commit(first[2])
        second = (yield canvas.predict())[::-1]
        q = probabilities(model, canvas.tokens)
        found = second.probabilities.reduce(lambda now, old: (now - old).abs().sum(dim=1), before)
        close(found, np.abs(q - p).sum(axis=1)[second.positions])

    assert decode(model, script).passes == 3


def test_hidden_states_are_what_the_output_layer_reads(model):
    def script(canvas):
        prediction = yield canvas.predict(hidden=True)
        logits = prediction.hidden.reduce(lambda rows: model.network.head(rows)[:, 20:24])
        close(logits, prediction.logits.reduce(lambda rows: rows[:, 20:24]))

    assert decode(model, script).passes == 2


def test_candidates_are_scored_as_whole_canvases_and_counted(model):
    candidates = [([0], [20]), (range(4), 21), ([1, 3], [22, 23])]

    def script(canvas):
        futures = yield canvas.predict_each(candidates, range(4))
        assert [future.positions.tolist() for future in futures] == [[1, 2, 3], [], [0, 2]]
        for (positions, tokens), future in zip(candidates, futures, strict=True):
            written = canvas.tokens
            written[positions] = tokens
            close(future.confidence, probabilities(model, written).max(axis=1)[future.positions])
        assert canvas.committed == 0

    result = decode(model, script, trace=True)
    whole = len(PROMPT) + LENGTH
    assert (result.passes, result.candidates, result.computed_positions) == (2, 3, 3 * whole)


def test_cached_candidates_equal_cached_passes_and_leave_the_cache_alone(model):
    candidates, window = [([2], [20]), ([4], [21])], [1, 2, 3, 4, 6]

    def script(canvas):
        yield canvas.predict(refresh=True)
        before = (yield canvas.predict([7], window=[7])).entropy
        futures = yield canvas.predict_each(candidates, [2, 3, 4], window=window)
        entropies = [future.entropy for future in futures]
        close((yield canvas.predict([7], window=[7])).entropy, before)
        for candidate, entropy in zip(candidates, entropies, strict=True):
            yield canvas.predict(refresh=True)
            canvas.commit(candidate)
            close((yield canvas.predict([2, 3, 4], window=window)).entropy, entropy)
            canvas.remask(candidate[0])

    assert decode(model, script, trace=True).candidates == 2


@pytest.mark.parametrize("is_cached", [False, True])
def test_shadows_that_equal_their_tokens_predict_as_those_do(model, is_cached):
    def own_copy_only(query, key):
        is_copied = np.isin(key.position, [2, 3, 4])
        return np.where(query.is_shadow, key.is_shadow == is_copied, ~key.is_shadow)

    def script(canvas):
        yield canvas.predict(refresh=True)
        how = {"window": range(2, 6)} if is_cached else {}
        prediction = yield canvas.predict([2, 3, 4], shadows=[2, 3, 4], sees=own_copy_only, **how)
        expected = probabilities(model, canvas.tokens).max(axis=1)[2:5]
        close([prediction.confidence, prediction.shadows.confidence], [expected] * 2)

    result, whole = decode(model, script), len(PROMPT) + LENGTH
    computed = 4 + model.card.shift if is_cached else whole
    assert (result.shadows, result.computed_positions) == (3, 2 * whole + computed + 3)


@settings(max_examples=10)
@given(st.sets(st.integers(-len(PROMPT), LENGTH - 1)))
def test_any_window_over_a_fresh_cache_equals_a_full_pass(model, others):
    window = sorted(others | {1, 5})

    def script(canvas):
        expected = (yield canvas.predict([1, 5], refresh=True)).entropy
        close((yield canvas.predict([1, 5], window=window)).entropy, expected)

    computed = {*window, 1 - model.card.shift, 5 - model.card.shift}
    assert decode(model, script).computed_positions == 2 * (len(PROMPT) + LENGTH) + len(computed)


def test_hiding_the_end_of_the_canvas_equals_cutting_it(model):
    def script(canvas):
        expected = probabilities(model, canvas.tokens[:5]).max(axis=1)
        hidden = yield canvas.predict(range(5), refresh=True, sees=lambda _, key: key.position < 5)
        close(hidden.confidence, expected)
        canvas.truncate(5)
        close((yield canvas.predict(window=range(5))).confidence, expected)
        close((yield canvas.predict()).confidence, expected)

    assert len(decode(model, script).token_ids) == 5


def undoing_for_ever(canvas):
    while True:
        canvas.commit((yield canvas.predict([0])))
        canvas.remask([0])


def never_yielding(canvas):
    yield canvas.predict()
    while canvas.has_masks():
        pass


def after_a_pass(act):
    def script(canvas):
        prediction = yield canvas.predict()
        canvas.commit(prediction[:2])
        yield act(canvas, prediction)

    return script


IMPOSSIBLE = {
    "holds no token": lambda c, p: c.remask([5]),
    "had finalised": lambda c, p: c.finalise(1) or c.replace(p[0]),
    "a token outside the vocabulary": lambda c, p: c.commit(([4], [10**6])),
    "wrote the mask token": lambda c, p: c.commit(([4], [c.mask_id])),
    "3 tokens for 2 positions": lambda c, p: c.commit(([4, 5], [9, 9, 9])),
    "a prediction, or a pair": lambda c, p: c.commit([4, 5]),
    "whole numbers": lambda c, p: c.predict(p.confidence > 0.5),
    "window must hold": lambda c, p: c.predict([4], window=[5]),
    "before any pass with refresh": lambda c, p: c.predict([4], window=[4]),
    "outside the canvas": lambda c, p: c.predict(shadows=[LENGTH]),
    "position 3 see nothing": lambda c, p: c.predict(sees=lambda q, k: q.position != 3),
    "true or false": lambda c, p: c.predict(sees=lambda q, k: k.position),
    "no candidate": lambda c, p: c.predict_each([]),
    "cut a canvas of 8 to 0": lambda c, p: c.truncate(0),
    "request that had none": lambda c, p: p.shadows,
    "hidden=True": lambda c, p: p.hidden,
    "probability of a token outside": lambda c, p: p.probability_of(-1),
    "may leave the device": lambda c, p: p.logits.reduce(lambda rows: rows),
    "a result a row": lambda c, p: p.logits.reduce(torch.sum),
    "do not hold position 1": lambda c, p: p.logits.reduce(max, p[:1].logits),
}
SCRIPTS = {cause: after_a_pass(act) for cause, act in IMPOSSIBLE.items()}
SCRIPTS |= {"no progress in 9 passes": undoing_for_ever, "never yields": never_yielding}


@pytest.mark.parametrize("cause", SCRIPTS)
def test_the_impossible_is_refused_by_name(tiny, monkeypatch, cause):
    monkeypatch.setattr(canvas_module, "MAX_LOOKS_BETWEEN_PASSES", 100)
    with pytest.raises(BenchError, match=f"The decoder Scripted failed: .*{cause}"):
        decode(tiny, SCRIPTS[cause])


def test_revising_must_be_declared(tiny):
    with pytest.raises(BenchError, match="needs `revises = True`"):
        decode(tiny, undoing_for_ever, can_revise=False)


def test_a_masked_lm_scores_candidates_but_has_no_shadows(tmp_path):
    model = load_model(write_bert(tmp_path), "cpu")
    assert decode(model, after_a_pass(lambda c, p: c.predict_each([p[3], p[4]]))).candidates == 2
    with pytest.raises(BenchError, match="masked LM has no shadows"):
        decode(model, after_a_pass(lambda c, p: c.predict(shadows=[1])))


@pytest.mark.parametrize("within", [np.array([[4], [2]]), np.append([], [2, 4]), range(2, 6, 2)])
def test_positions_may_come_as_numpy_makes_them(tiny, within):
    def script(canvas):
        assert (yield canvas.predict(within)).positions.tolist() == [2, 4]

    assert decode(tiny, script).passes == 2
