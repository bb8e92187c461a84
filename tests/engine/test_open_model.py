"""Attention, the cache of features, `only`, `insert`, the prompt and a decoder's own numbers."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from checkpoints import write_bert
from scripted import answers

from dllm_bench import BenchError, Decoder, generate, load_decoder, load_model
from dllm_bench.decoder_api import Attention, BlockCausalDecoder, Recompute
from dllm_bench.engine.loop import Engine
from dllm_bench.engine.results import UNSEEN, Prompt
from dllm_bench.engine.settings import EngineSettings
from dllm_bench.errors import DecodeError
from dllm_bench.models.networks.layer import Layer
from dllm_bench.models.segment import Segment

PROMPT = [10, 11, 12, 13, 14]
LENGTH = 11  # with the prompt, four blocks of 4
AS_IT_IS = ([], [])


def decoder_of(script, base=Decoder, **options):
    """Runs a generator function as a decoder, and then fills whatever it left."""

    class Scripted(base):
        def decode(self, canvas):
            yield from script(canvas)
            while canvas.has_masks():
                canvas.commit((yield canvas.predict()))

    return Scripted(**options)


def decode(model, script, **keywords):
    return generate(model, decoder_of(script), [PROMPT], LENGTH, **keywords)[0]


@pytest.fixture(scope="module", params=["plain", "static"])
def model(request, random_model):
    return load_model(random_model.card.checkpoint.folder, "cpu", "float64", kernels=request.param)


@pytest.fixture(scope="module", params=[0, 1], ids=["unshifted", "shifted"])
def blockwise(request):
    model = load_model("tiny_llada2", "cpu", "float64", kernels="plain", block_length=4)
    return replace(model, card=replace(model.card, shift=request.param))


def entropies(model, tokens, positions, kept=None):
    """Straight from the network, with no cache. `kept` are the indices that are in the pass."""
    kept = np.arange(len(tokens)) if kept is None else np.array(kept)
    rows = kept.searchsorted(len(PROMPT) + np.array(positions) - model.card.shift)
    size = getattr(model.card, "block_length", 1000)
    visible = kept // size <= kept[:, None] // size
    with torch.no_grad():
        logits = model.network(
            [Segment(np.array(tokens)[kept], rows, scattered=kept, visible=visible)]
        )
    logits = logits.clone()
    logits[:, model.card.mask_id] = -torch.inf
    return torch.special.entr(logits.softmax(dim=1)).sum(dim=1).numpy()


def whole(canvas, *writings):
    tokens = np.append(canvas.prompt_ids, canvas.tokens)
    for positions, written in writings:
        tokens[len(PROMPT) + np.array(positions, dtype=int)] = written
    return tokens


def close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-6)


def true_attention(model, tokens, monkeypatch):
    """(layers, queries, heads, keys), from the model's own attention over one-hot values."""
    weights = []
    real = Layer.attention

    def attention(layer, queries, keys, values, *limits):
        one_hot = torch.eye(keys.shape[2], dtype=keys.dtype).expand(*keys.shape[:2], -1, -1)
        weights.append(real(layer, queries, keys, one_hot, *limits)[0].transpose(0, 1))
        return real(layer, queries, keys, values, *limits)

    with monkeypatch.context() as patch:
        patch.setattr(Layer, "attention", attention)
        replace(model, network=getattr(model.network, "plain", model.network)).logits(tokens)
    return torch.stack(weights).numpy()


def stacked(prediction):
    return prediction.attention.reduce(lambda layers: torch.stack(list(layers)))


def test_attention_is_the_models_own(model, monkeypatch):
    def script(canvas):
        expected = true_attention(model, whole(canvas), monkeypatch)
        full = yield canvas.predict(refresh=True, attention=Attention())
        assert full.attention.keys.tolist() == full.attention.queries.tolist() == [*range(-5, 11)]
        close(stacked(full), expected.mean(axis=2))
        asked = Attention(layers=[-1], queries=[-2, 4], per_head=True)
        part = yield canvas.predict([4], window=[-2, 3, 4], attention=asked)
        close(stacked(part)[0], expected[-1, [3, 9]])
        on_prompt = part.best(1).attention[0].reduce(lambda rows: rows[..., :5].sum(dim=2))
        close(on_prompt, expected[-1, [3, 9], :, :5].sum(axis=2))
        assert part.attention.reduce(lambda layers: layers.query_columns).tolist() == [3, 9]

    result = decode(model, script, trace=True)
    assert result.static_path == (model.runner and "plain")


@pytest.mark.parametrize("window", [None, range(-5, LENGTH)])
def test_each_candidate_has_its_own_attention(model, monkeypatch, window):
    def script(canvas):
        yield canvas.predict(refresh=True)
        candidates = [([1], 20), ([-1, 2], [canvas.mask_id, 21])]
        expected = [true_attention(model, whole(canvas, each), monkeypatch) for each in candidates]
        replies = yield canvas.predict_each(
            candidates, window=window, attention=Attention([0], [5])
        )
        for reply, weights in zip(replies, expected, strict=True):
            close(stacked(reply)[0, 0], weights[0, 10].mean(axis=0))

    decode(model, script)


def test_only_the_weights_that_are_read_cost_flops(model):
    def flops(layers_read):
        def script(canvas):
            prediction = yield canvas.predict(attention=Attention())
            for index in range(layers_read):
                prediction.attention[index]
            canvas.commit(prediction)

        return decode(model, script).flops

    def unwatched(canvas):
        canvas.commit((yield canvas.predict()))

    assert flops(0) == decode(model, unwatched).flops
    assert flops(2) - flops(1) == flops(1) - flops(0) > 0


def test_only_leaves_positions_out_at_no_cost(model):
    only = [0, 1, 2, 3, 6, 9]
    kept = [*range(9), 11, 14]

    def script(canvas):
        canvas.commit(([0, 6], [20, 21]))
        expected = entropies(model, whole(canvas), [2, 3], kept)
        for options in ({}, {"refresh": True}, {"window": range(2, LENGTH)}):
            close((yield canvas.predict([2, 3], only=only, **options)).entropy, expected)
        [same] = yield canvas.predict_each([AS_IT_IS], [2, 3], only=only, window=[2, 3])
        close(same.entropy, expected)
        short = yield canvas.predict([2], only=[-1, 1, 2])
        close(short.entropy, entropies(model, whole(canvas), [2], [4, 6, 7]))
        canvas.commit((canvas.masks(), 20))

    result = decode(model, script, trace=True)
    shift = model.card.shift
    assert result.computed_positions == 11 + 11 + (4 + shift) + (2 + shift) + 3


def test_a_window_does_not_see_stored_positions_that_only_leaves_out(model):
    def script(canvas):
        yield canvas.predict(refresh=True)
        found = yield canvas.predict([2], window=range(-5, 4), only=range(4))
        close(found.entropy, entropies(model, whole(canvas), [2], range(9)))

    decode(model, script)


def test_candidates_take_the_options_of_predict(model):
    def script(canvas):
        canvas.commit(([0], 20))
        unprompted = (canvas.prompt, canvas.mask_id)
        options = {"committed": True, "hidden": True, "refresh": True}
        guided, blind = yield canvas.predict_each([AS_IT_IS, unprompted], [0, 1], **options)
        close(guided.entropy, entropies(model, whole(canvas), [0, 1]))
        close(blind.entropy, entropies(model, whole(canvas, unprompted), [0, 1]))
        assert blind.hidden.reduce(lambda rows: rows.norm(dim=1)).shape == (2,)
        alone = yield canvas.predict([3], window=[2, 3], shadows=[3])
        close(alone.entropy, entropies(model, whole(canvas), [3]))  # the first one was stored
        expected = alone.shadows.entropy
        both = yield canvas.predict_each([([2], 21), AS_IT_IS], [3], window=[2, 3], shadows=[3])
        close(both[1].shadows.entropy, expected)
        assert not np.allclose(both[0].shadows.entropy, expected)
        [reopened] = yield canvas.predict_each([([0], canvas.mask_id)], [0])
        assert reopened.positions.tolist() == [0]

    result = decode(model, script, trace=True)
    assert (result.candidates, result.shadows) == (5, 3)


def moved(new, stored):
    return (new - stored).norm(dim=1)


def by_features(rule):
    def script(canvas):
        while canvas.has_masks():
            canvas.commit((yield canvas.predict(recompute=lambda _: rule(canvas))).best(2))

    return decoder_of(script)


def test_a_cache_of_features_that_renews_all_that_moved_changes_nothing(model):
    def run(decoder):
        return generate(model, decoder, [PROMPT, PROMPT[:3]], LENGTH, batch_size=2, trace=True)

    def all_of(canvas):
        return range(canvas.prompt.start, canvas.length)

    vanilla = run(load_decoder("vanilla", block_length=None, tokens_per_step=2))
    in_full = run(by_features(lambda canvas: None))
    by_score = run(
        by_features(lambda canvas: Recompute(among=all_of(canvas), score=moved, count=99))
    )
    assert answers(in_full) == answers(by_score) == answers(vanilla)
    assert in_full[0].computed_positions == vanilla[0].computed_positions
    assert in_full[0].static_path == (model.runner and "plain")


@pytest.mark.parametrize(("count", "chosen"), [(2, 2), (None, 1), (0, 0)])
def test_a_layer_computes_the_positions_whose_values_moved(model, count, chosen):
    seen = []

    def score(new, stored):
        seen.append(moved(new, stored).nonzero().flatten().tolist())
        return moved(new, stored)

    def script(canvas):
        def rule(layer):
            return Recompute([-1], range(LENGTH), score, count) if layer == 0 else Recompute()

        yield canvas.predict(recompute=rule)
        canvas.commit(([3], 20))
        canvas.commit((yield canvas.predict(recompute=rule)))

    result = decode(model, script)
    assert seen == [[3]]  # in the first layer, only the new token's value has changed
    assert result.passes_by_kind == {"refresh": 1, "cached": 1}
    assert result.computed_positions == 16 + round((1 + chosen) / model.layers)
    traced = decode(model, script, trace=True)
    assert seen[1:] == [[3], [3]]  # the trace's pass left the stored values alone
    assert (traced.token_ids, traced.flops) == (result.token_ids, result.flops)


def test_a_faulty_score_fails_only_its_own_item(random_model):
    scores = {"fine": moved, "raises": lambda *_: 1 / 0, "nan": lambda *a: moved(*a) * torch.nan}
    decoder = by_features(
        lambda canvas: Recompute(among=[0, 1], score=scores[canvas.item], count=1)
    )
    engine = Engine(random_model, decoder, EngineSettings(gen_length=4, batch_size=3))
    ended = {
        prompt.id: outcome for prompt, outcome in engine.run(Prompt(id, [10]) for id in scores)
    }
    assert ended["fine"].passes == 2
    assert "ZeroDivisionError" in str(ended["raises"]) and ended["raises"].by_decoder
    assert "gave NaN" in str(ended["nan"])


def test_a_canvas_grows_and_its_trace_follows(model):
    def script(canvas):
        canvas.truncate(2)
        yield canvas.predict()
        canvas.commit(([0, 1], [20, 21]))
        yield canvas.predict(committed=True)  # full, but not final while it may grow
        canvas.insert(1, 2)
        canvas.insert(canvas.length, 1)
        prediction = yield canvas.predict()
        close(prediction.entropy, entropies(model, whole(canvas), [1, 2, 4]))
        canvas.commit((prediction.positions, [22, 23, 24]))

    result = decode(model, script, trace=True, stop_at_eos=True)
    assert result.token_ids == [20, 22, 23, 21, 24]
    assert result.trace.commit_pass.tolist() == [0, 2, 2, 0, 2]
    assert result.trace.canvas[0].tolist() == [20, UNSEEN, UNSEEN, 21, UNSEEN]
    assert (result.trace.top_token[0] != UNSEEN).tolist() == [True, False, False, True, False]
    assert result.computed_positions == 7 + 7 + 10


def test_growing_while_committing_is_progress_and_growing_for_ever_is_not(random_model):
    def growing(canvas):
        canvas.truncate(1)
        while canvas.length < canvas.max_length:
            yield canvas.predict()
            canvas.insert(canvas.length)
        while canvas.has_masks():
            canvas.commit((yield canvas.predict()).best(1))

    def churning(canvas):
        while True:
            canvas.truncate(1)
            canvas.insert(0)
            yield canvas.predict()

    assert decode(random_model, growing).passes == 2 * LENGTH - 1
    with pytest.raises(DecodeError, match="no progress"):
        decode(random_model, churning)


@pytest.mark.parametrize("cache", ["prefix", "none"])
def test_a_block_causal_model_serves_candidates_only_and_attention(blockwise, monkeypatch, cache):
    def script(canvas):
        canvas.commit((range(4), [20, 21, 22, 23]))
        for count in (2, 2, 3):  # the second time, the finished block comes from the cache
            candidates = [([4], 24), AS_IT_IS, (canvas.prompt, canvas.mask_id)][:count]
            expected = [
                true_attention(blockwise, whole(canvas, each), monkeypatch) for each in candidates
            ]
            replies = yield canvas.predict_each(
                candidates, [5, 6], attention=Attention(queries=[6])
            )
            for candidate, reply, weights in zip(candidates, replies, expected, strict=True):
                close(reply.entropy, entropies(blockwise, whole(canvas, candidate), [5, 6]))
                close(stacked(reply)[:, 0], weights[:, 11, :, :12].mean(axis=1))
        fewer = yield canvas.predict([5], only=[0, 1, 2, 4, 5])
        close(fewer.entropy, entropies(blockwise, whole(canvas), [5], [*range(8), 9, 10]))
        canvas.truncate(8)
        canvas.insert(1)
        plain = yield canvas.predict([6], attention=Attention(queries=[-4, 6]))
        close(plain.entropy, entropies(blockwise, whole(canvas), [6]))
        expected = true_attention(blockwise, whole(canvas), monkeypatch)
        close(stacked(plain), expected[:, [1, 11], :, :12].mean(axis=2))

    decoder = decoder_of(script, BlockCausalDecoder, cache=cache)
    generate(blockwise, decoder, [PROMPT], LENGTH, trace=True)


def test_candidates_share_the_finished_blocks_of_a_block_causal_model(blockwise):
    def script(canvas):
        canvas.commit((range(4), 20))
        for _ in range(2):
            yield canvas.predict_each([([4], 24), ([4], 25)], [5])
        canvas.commit((canvas.masks(), 20))

    assert decode(blockwise, script).computed_positions == (4 + 2 * 4) + 2 * 4


def test_a_decoder_encodes_text_and_records_numbers(tiny):
    def script(canvas):
        ids = canvas.encode("Total")
        canvas.commit((range(len(ids)), ids))
        canvas.record("tries", 1)
        canvas.record("tries", np.int64(3))
        canvas.record("exited early", np.True_)
        yield canvas.predict()

    result = decode(tiny, script)
    assert result.text.startswith("Total")
    assert result.recorded == {"tries": 3.0, "exited early": 1.0}


def late_attention(canvas):
    first = yield canvas.predict(attention=Attention())
    yield canvas.predict()
    first.attention[0]


def window_after_insert(canvas):
    canvas.truncate(4)
    yield canvas.predict(refresh=True)
    canvas.insert(0)
    yield canvas.predict([0], window=[0])


def window_outside_only(canvas):
    yield canvas.predict([0], refresh=True, only=[0, 1])
    yield canvas.predict([5], window=[5])


def asking(**options):
    def script(canvas):
        yield canvas.predict([3], refresh="window" in options)
        yield canvas.predict([3], **options)

    return script


def reducing(function):
    def script(canvas):
        (yield canvas.predict(attention=Attention())).attention.reduce(function)

    return script


def calling(method, *arguments):
    def script(canvas):
        getattr(canvas, method)(*arguments)
        yield canvas.predict()

    return script


MISUSES = {
    "after a later pass": late_attention,
    "after canvas.insert": window_after_insert,
    "its last refresh left out": window_outside_only,
    "`only` must hold the positions": asking(only=[0]),
    "must be an Attention": asking(attention=True),
    "some of the model's . layers": asking(attention=Attention([99])),
    "no query": asking(attention=Attention(queries=[])),
    "positions that the pass computes": asking(window=[3], attention=Attention(queries=[0])),
    "must be a function": asking(recompute=Recompute()),
    "must return a Recompute": asking(recompute=lambda layer: [3]),
    "needs a `score`": asking(recompute=lambda _: Recompute(among=[1])),
    "in both": asking(recompute=lambda _: Recompute([1], [1], moved)),
    "outside the canvas": asking(recompute=lambda _: Recompute([LENGTH])),
    "cannot go with": asking(recompute=lambda _: None, shadows=[3]),
    "must return a tensor": reducing(len),
    "may leave the device": reducing(lambda layers: layers[0].repeat(5, 1)),
    "gave NaN": reducing(lambda layers: layers[0][0] * torch.nan),
    "max_length=11": calling("insert", 0),
    "inserted 0 masks at 12": calling("insert", 12, 0),
    "whole number": calling("insert", 0, 0.5),
    "finite number": calling("record", "x", np.inf),
    "line of text": calling("record", 3, 1),
}


@pytest.mark.parametrize("cause", MISUSES)
def test_misuse_is_named(tiny, cause):
    with pytest.raises(DecodeError, match=f"Scripted failed: .*{cause}.*test_open_model.py"):
        decode(tiny, MISUSES[cause])


def test_what_a_kind_of_model_cannot_serve_is_named(tmp_path, blockwise):
    bert = load_model(write_bert(tmp_path), "cpu", "float32")
    with pytest.raises(BenchError, match=r"masked LM .* cannot serve `only`"):
        decode(bert, asking(only=[3]))
    with pytest.raises(BenchError, match="`recompute`, which block_causal models cannot serve"):
        decode(blockwise, asking(recompute=lambda _: None))


@pytest.mark.cuda
def test_on_a_gpu_only_the_items_that_open_the_layers_leave_the_graphs(tiny):
    def script(canvas):
        yield canvas.predict(range(4), refresh=True, only=range(6))
        attention = Attention([0]) if canvas.prompt_ids[0] == 10 else None
        prediction = yield canvas.predict(range(4), window=range(4), attention=attention)
        canvas.record(
            "own", prediction.attention[0].reduce(lambda rows: rows[:, 0])[0] if attention else 0
        )
        canvas.commit(prediction)

    gpu = load_model("tiny_masked", "cuda", "float32")
    found, expected = (
        generate(each, decoder_of(script), [PROMPT, [11]], LENGTH, batch_size=2)
        for each in (gpu, tiny)
    )
    assert answers(found) == answers(expected)
    assert found[0].recorded == pytest.approx(expected[0].recorded, abs=1e-4)
    assert ["graphs" in result.static_path for result in found] == [False, True]
