"""Whose fault a failed item is, where it happened, and what the engine does next."""

import inspect
import pickle
import sys
import threading
from dataclasses import replace

import numpy as np
import pytest
import torch
from scripted import ScriptedNetwork, answers

from dllm_bench import Decoder, generate, load_decoder, load_model
from dllm_bench.decoders.native import Native
from dllm_bench.engine import watchdog
from dllm_bench.engine.loop import Engine
from dllm_bench.engine.results import Prompt
from dllm_bench.engine.settings import EngineSettings
from dllm_bench.errors import ConfigError, DecodeError

PROMPTS = [Prompt(str(index), [10 + index] * 3) for index in range(4)]


def fussy(model, limit, error):
    """The model, which raises `error` on more than `limit` sequences."""

    class Fussy(ScriptedNetwork):
        new_cache = model.network.new_cache

        def __call__(self, segments):
            self.calls.append(len(segments))
            if len(segments) > limit:
                raise error
            return model.network(segments)

    return replace(model, network=Fussy(None))


def outcomes(engine):
    return [outcome for _, outcome in sorted(engine.run(PROMPTS), key=lambda pair: pair[0].id)]


def engine_for(model, decoder=None, batch_size=4):
    settings = EngineSettings(gen_length=2, batch_size=batch_size)
    return Engine(model, decoder or load_decoder("vanilla"), settings)


def test_an_error_in_a_batch_is_reported_and_halves_nothing(tiny):
    model = fussy(tiny, 1, IndexError("only in a batch"))
    engine = engine_for(model)
    for error in outcomes(engine):
        assert "The model failed on a batch of 4: IndexError: only in a batch" in str(error)
        assert (error.by_decoder, "Traceback" in error.traceback) == (False, True)
    assert (model.network.calls, engine.fallbacks) == ([4], [])


def test_a_lack_of_memory_halves_the_batch_aloud_and_each_item_holds_its_size(tiny, caplog):
    engine = engine_for(fussy(tiny, 2, torch.OutOfMemoryError("CUDA out of memory")))
    halved, whole = outcomes(engine), outcomes(engine_for(tiny))
    assert answers(halved) == answers(whole)
    assert [each.batch_size for each in halved + whole] == [2] * 4 + [4] * 4
    [announcement] = engine.fallbacks
    assert "batch size of 2" in announcement and announcement in caplog.text


def test_a_cache_that_does_not_fit_halves_the_batch_too(tiny):
    class Cramped(ScriptedNetwork):
        def __call__(self, segments):
            return tiny.network(segments)

        def new_cache(self, length):
            self.calls.append(length)
            if len(self.calls) == 3:
                raise torch.OutOfMemoryError("CUDA out of memory")
            return tiny.network.new_cache(length)

    decoder = load_decoder("fast_dllm", cache="dual")
    results = outcomes(engine_for(replace(tiny, network=Cramped(None)), decoder))
    assert answers(results) == answers(outcomes(engine_for(tiny, decoder)))
    assert {each.batch_size for each in results} == {1}


def test_an_error_that_only_the_warm_up_meets_is_its_items(tiny):
    first_time = iter([True])

    class Flaky(Decoder):
        def decode(self, canvas):
            prediction = yield canvas.predict()
            assert not next(first_time, False), "the first call"
            canvas.commit(prediction)

    engine = engine_for(tiny, Flaky())
    engine.warm_up(PROMPTS[0])
    failed, *others = outcomes(engine)
    assert "the first call" in str(failed)
    assert [each.passes for each in others] == [1, 1, 1]


def third(values):
    return values[2]  # here


def fails_in_a_helper(decoder, canvas):
    yield canvas.predict()
    third([])


def broken_reduction(rows):
    return rows.sum(dim=2)  # here


def fails_in_a_reduction(decoder, canvas):
    (yield canvas.predict()).logits.reduce(broken_reduction)


def broken_rule(query, key):
    return key.place > 0  # here


def fails_in_a_rule(decoder, canvas):
    yield canvas.predict(sees=broken_rule)


def breaks_a_rule_of_the_canvas(decoder, canvas):
    yield canvas.predict()
    canvas.commit(([0, 0], [9, 9]))  # here


def asks_too_early(canvas):
    yield canvas.predict(window=range(4))  # here


def asks_through_a_helper(decoder, canvas):
    yield from asks_too_early(canvas)


def makes_no_progress(decoder, canvas):
    while True:
        yield canvas.predict()  # here


def forgets_to_yield(decoder, canvas):
    canvas.commit(canvas.predict().best(1))  # here
    yield


def keeps_state(decoder, canvas):
    decoder.count = 1  # here
    yield


def exits(decoder, canvas):
    yield canvas.predict()
    sys.exit()  # here


def exhausts_an_iterator(decoder, canvas):
    yield canvas.predict()
    next(iter([]))  # here


def textbook_entropy(logits):
    return -(logits.softmax(dim=1) * logits.log_softmax(dim=1)).sum(dim=1)


def gets_nan(decoder, canvas):
    (yield canvas.predict()).logits.reduce(textbook_entropy)  # here


def gets_nan_in_a_batch(decoder, canvas):
    prediction = yield canvas.predict()
    yield from prediction.logits.batched_reduce(textbook_entropy)  # here


def returns_at_once(decoder, canvas):  # here
    yield from ()


def guesses(decoder, canvas):  # here
    canvas.commit((range(4), 9))
    yield from ()


def guesses_the_end(decoder, canvas):
    canvas.commit(([0], canvas.end_ids[0]))
    yield canvas.predict()  # here


def is_no_generator(decoder, canvas):  # here
    canvas.predict()


def spins(decoder, canvas):
    yield canvas.predict()
    while True: pass  # fmt: skip  # noqa: E701  # here


def marked_place(function):
    lines, first = inspect.getsourcelines(function)
    [index] = [index for index, line in enumerate(lines) if line.endswith("# here\n")]
    return f"at {__file__}:{first + index}, `"


@pytest.mark.parametrize(
    ("decode", "culprit", "cause"),
    [
        (fails_in_a_helper, third, "IndexError"),
        (fails_in_a_reduction, broken_reduction, "Dimension out of range"),
        (fails_in_a_rule, broken_rule, "no attribute 'place'"),
        (breaks_a_rule_of_the_canvas, None, "a position twice"),
        (asks_through_a_helper, asks_too_early, "before any pass with refresh"),
        (makes_no_progress, None, "no progress"),
        (forgets_to_yield, None, "must be yielded"),
        (keeps_state, None, "local variables"),
        (exits, None, "sys.exit()"),
        (exhausts_an_iterator, None, "StopIteration"),
        (gets_nan, None, "NaN at position 0"),
        (gets_nan_in_a_batch, None, "a logit of -inf"),
        (returns_at_once, None, "without a pass"),
        (guesses, None, "without a pass"),
        (guesses_the_end, None, "without a pass"),
        (is_no_generator, None, "must be a generator"),
        (spins, None, "without yielding"),
    ],
)
def test_a_decoders_error_names_its_cause_and_line(tiny, decode, culprit, cause):
    limit = {"max_seconds_between_passes": 0.01} if decode is spins else {}
    faulty = type("Faulty", (Decoder,), {"decode": decode, "__module__": __name__} | limit)
    with pytest.raises(DecodeError) as caught:
        generate(tiny, faulty(), [[10]], 4, stop_at_eos=True)
    error = pickle.loads(pickle.dumps(caught.value))
    assert str(error).startswith("The decoder Faulty failed: ")
    assert cause in str(error)
    assert marked_place(culprit or decode) in str(error)
    assert ("called from" in str(error)) == (culprit is not None)
    assert error.by_decoder and "Traceback" in error.traceback


def test_the_watchdog_leaves_other_threads_and_idle_time_alone():
    def in_a_turn():
        with watchdog.Turn(0):
            seen.append(watchdog.Turn.running)

    seen = []
    thread = threading.Thread(target=in_a_turn)
    thread.start()
    thread.join()
    in_a_turn()
    assert [turn is None for turn in [*seen, watchdog.Turn.running]] == [True, False, True]


@pytest.mark.parametrize("method", ["bound_to", "check_length"])
def test_a_bug_outside_decode_is_the_decoders_too(tiny, method):
    members = {"decode": guesses, method: lambda *_: third([]), "__module__": __name__}
    with pytest.raises(DecodeError, match="Faulty failed: IndexError") as caught:
        generate(tiny, type("Faulty", (Decoder,), members)(), [[10]], 4)
    assert marked_place(third) in str(caught.value)


def test_state_in_a_constructor_is_explained():
    class Counting(Decoder):
        decode = guesses

        def __init__(self):
            super().__init__()
            self.count = 0

    with pytest.raises(ConfigError, match=r"local variables.*test_failures.py:\d+"):
        Counting.checked({})


@pytest.mark.parametrize("has_end", [False, True])
@pytest.mark.parametrize("name", ["tiny_masked", "tiny_llada2"])
def test_an_answer_has_ended_only_with_an_end_token(name, has_end):
    model = load_model(name, "cpu")

    class Short(type(load_decoder("llada2_threshold" if "llada2" in name else "fast_dllm"))):
        def decode(self, canvas):
            yield canvas.predict()
            canvas.truncate(2)
            canvas.commit(([0, 1], [9, canvas.end_ids[0] if has_end else 9]))

    assert generate(model, Short(), [[10]], 8)[0].ended is has_end


@pytest.mark.parametrize("has_end", [False, True])
def test_so_it_is_on_a_uniform_model(gemma, has_end):
    class OnePass(Native):
        def decode_blocks(self, canvas):
            canvas.admit(1)
            yield canvas.denoise([1])
            canvas.commit(np.array([9, gemma.card.end_ids[0] if has_end else 9]))

    assert generate(gemma, OnePass(canvas_length=2), [[10]], 2)[0].ended is has_end
