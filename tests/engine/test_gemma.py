"""DiffusionGemma: its paired pass, and the native sampler against transformers'."""

import numpy as np
import pytest
import torch
from checkpoints import edit_json
from hypothesis import given, settings
from hypothesis import strategies as st
from scripted import answers, totals_prompts
from transformers.models.diffusion_gemma import generation_diffusion_gemma as stock

from dllm_bench import BenchError, generate, load_decoder, load_model
from dllm_bench.engine.loop import Engine
from dllm_bench.engine.results import Prompt
from dllm_bench.engine.settings import EngineSettings
from dllm_bench.engine.uniform import sampling
from dllm_bench.engine.uniform.sequence import block_random
from dllm_bench.models.networks.gemma_network import LiveInput

SIZE, WINDOW = 16, 24
DECODERS = [("vanilla", {}), ("oba", {}), ("oba", {"mask": "dense"}), ("flowblock", {"window": 4})]


@pytest.fixture(scope="module")
def exact():
    return load_model("tiny_gemma", device="cpu", dtype="float64")


def stock_generate(model, job, monkeypatch):
    """transformers' `generate`, with its draws taken from our streams. Gives tokens and passes."""
    module, state = model.network.module, {"block": -1, "passes": 0}
    prepare = module._prepare_denoiser_inputs

    def next_block(**arguments):
        state["block"] += 1
        state["random"] = block_random(0, job.id, state["block"])
        return prepare(**arguments)

    def noise(sampler, batch_size, device):
        return torch.from_numpy(state["random"].integers(sampler.vocab_size, size=(1, SIZE)))

    def multinomial(probabilities, num_samples):
        state["passes"] += 1
        mass = probabilities.double().cumsum(dim=1).numpy()
        drawn = state["random"].random(SIZE) * mass[:, -1]
        return torch.from_numpy((mass <= drawn[:, None]).sum(axis=1, keepdims=True))

    with monkeypatch.context() as patch:
        patch.setattr(module, "_prepare_denoiser_inputs", next_block)
        patch.setattr(stock.EntropyBoundSampler, "initialize_canvas", noise)
        patch.setattr(torch, "multinomial", multinomial)
        output = module.generate(torch.tensor([job.token_ids]), max_new_tokens=96)
    return output.sequences[0, len(job.token_ids) :].tolist(), state["passes"]


def assert_native_equals_stock(model, count, monkeypatch):
    jobs = [Prompt(str(at), model.encode(each)) for at, each in enumerate(totals_prompts(count))]
    engine = Engine(model, load_decoder("vanilla"), EngineSettings(gen_length=96, stop_at_eos=True))
    results = []
    for job, ours in engine.run(jobs):
        tokens, passes = stock_generate(model, job, monkeypatch)
        through_the_end = ours.answer_tokens + 1
        assert (ours.token_ids[:through_the_end], ours.passes) == (tokens[:through_the_end], passes)
        assert ours.committed_tokens == len(tokens)
        results.append(ours)
    return results


def test_native_equals_transformers(gemma, monkeypatch):
    for result in assert_native_equals_stock(gemma, 20, monkeypatch):
        assert 3 * SIZE <= result.answer_tokens < 96
        assert len(result.prompt_ids) > WINDOW


def test_native_follows_the_checkpoints_generation_config(gemma_folder, monkeypatch):
    sampler = {"_cls_name": "EntropyBoundSamplerConfig", "entropy_bound": 0.7}
    changes = {"max_denoising_steps": 6, "t_min": 0.9, "t_max": 1.5, "stability_threshold": 2}
    edit_json(gemma_folder / "generation_config.json", sampler_config=sampler, **changes)
    results = assert_native_equals_stock(load_model(gemma_folder, device="cpu"), 3, monkeypatch)
    assert max(block["passes"] for each in results for block in each.blocks) == 6


@torch.inference_mode()
def hidden_states(model, context, blocks, dense=False):
    [cache] = model.network.encode([context.numpy()], [None])
    tokens, signal = (torch.cat(each) for each in zip(*blocks, strict=True))
    return model.network.denoise([LiveInput(cache, tokens, signal)], SIZE, dense)[0]


def random_block(model, random, with_signal):
    signal = torch.randn(SIZE, model.network.width, generator=random, dtype=model.dtype)
    return torch.randint(model.card.vocabulary, (SIZE,), generator=random), signal * with_signal


def check_the_proposition(model, seed, context_length, live, dense):
    """The current block's logits, next state and stopping decision are those of a pass alone."""
    random = torch.Generator().manual_seed(seed)
    context = torch.randint(model.card.vocabulary, (context_length,), generator=random)
    blocks = [random_block(model, random, (seed >> at) % 2) for at in range(live)]
    alone = hidden_states(model, context, blocks[:1])
    paired = hidden_states(model, context, blocks, dense)[:SIZE]
    logits = model.network.logits
    torch.testing.assert_close(logits(paired), logits(alone), atol=1e-9, rtol=0)

    def first_block(decoder):
        settings = EngineSettings(gen_length=4 * SIZE, seed=seed)
        passes = Engine(model, decoder, settings)._passes
        sequence = passes.start(Prompt("item", context.tolist()), settings, trace=False)
        sequence.advance(None)
        block, states = sequence.canvas.live[0], []
        while not sequence.canvas.committed:
            assert not passes.run([sequence])
            states.append(np.concatenate([block.tokens, block.signal.flatten(), [block.time]]))
        return np.stack(states)

    common = {"max_denoising_steps": 5, "confidence_threshold": 0.3}
    mask = "dense" if dense else "block_causal"
    native, overlapped = load_decoder("vanilla", **common), load_decoder("oba", mask=mask, **common)
    np.testing.assert_allclose(first_block(overlapped), first_block(native), atol=1e-7)


CASES = (st.integers(0, 10**6), st.integers(1, 3 * WINDOW), st.integers(2, 4))


@settings(max_examples=20)
@given(*CASES)
def test_the_current_block_does_not_depend_on_warm_up_blocks(exact, seed, context_length, live):
    check_the_proposition(exact, seed, context_length, live, dense=False)


@settings(max_examples=10)
@given(*CASES)
def test_the_dense_mask_fails_that_same_test(exact, seed, context_length, live):
    with pytest.raises(AssertionError, match="not close"):
        check_the_proposition(exact, seed, context_length, live, dense=True)


@pytest.mark.parametrize("context_length", [3, WINDOW - SIZE, WINDOW, 3 * WINDOW])
def test_a_warm_up_block_has_the_window_that_it_will_have_after_the_commit(exact, context_length):
    # In the first layer, with no signal, a live block's keys are those that it gets once
    # committed, up to the normalising of its embeddings, which that layer repeats anyway.
    random = torch.Generator().manual_seed(0)
    context = torch.randint(exact.card.vocabulary, (context_length,), generator=random)
    current, warm_up = (random_block(exact, random, False) for _ in range(2))
    attention, outputs = exact.network.module.model.decoder.layers[0].self_attn, []
    assert attention.is_sliding
    with attention.register_forward_hook(lambda _, __, out: outputs.append(out[0][0, -SIZE:])):
        hidden_states(exact, context, [current, warm_up])
        hidden_states(exact, torch.cat([context, current[0]]), [warm_up])
    torch.testing.assert_close(*outputs, atol=1e-3, rtol=0)


@pytest.mark.parametrize(("name", "options"), DECODERS)
def test_neighbours_and_traces_change_nothing(exact, name, options):
    decoder = load_decoder(name, max_denoising_steps=8, **options)
    texts = totals_prompts(3, min_steps=2)
    assert len({len(exact.encode(each)) for each in texts}) > 1
    alone = [generate(exact, decoder, [each], 48)[0] for each in texts]
    assert answers(generate(exact, decoder, texts, 48, batch_size=2, trace=True)) == answers(alone)


@pytest.mark.parametrize("options", [{"window": 1}, {"window": 4, "gate": 1}])
def test_flowblock_that_never_overlaps_is_native(gemma, options):
    native, flow = (
        generate(gemma, decoder, totals_prompts(3), 64)
        for decoder in (load_decoder("vanilla"), load_decoder("flowblock", **options))
    )
    assert answers(flow) == answers(native)


def test_logits_are_made_for_one_block_at_a_time(gemma, monkeypatch):
    decoder, rows = load_decoder("oba", max_denoising_steps=3), []
    expected = generate(gemma, decoder, totals_prompts(2), 32, batch_size=2)
    monkeypatch.setattr(sampling, "LOGITS_AT_ONCE", SIZE * gemma.card.vocabulary)
    head = gemma.network.module.lm_head
    with head.register_forward_pre_hook(lambda _, given: rows.append(len(given[0]))):
        assert answers(generate(gemma, decoder, totals_prompts(2), 32, batch_size=2)) == answers(
            expected
        )
    assert set(rows) == {SIZE}


def test_any_canvas_length(gemma):
    [result] = generate(gemma, load_decoder("vanilla", canvas_length=32), totals_prompts(1), 64)
    assert (len(result.blocks), result.encoder_passes) == (2, {"prefill": 1, "append": 1})


def test_nan_logits_are_an_error(gemma_folder):
    model = load_model(gemma_folder, device="cpu")
    model.network.module.model.decoder.norm.weight[0] = torch.nan
    with pytest.raises(BenchError, match="NaN"):
        generate(model, load_decoder("oba"), ["a"], 32)


@pytest.mark.parametrize(
    ("name", "options", "length", "message"),
    [
        ("fast_dllm", {}, 32, "works with flowblock, oba, vanilla"),
        ("vanilla", {"steps": 4}, 32, "decoder.steps does not apply"),
        ("vanilla", {}, 40, "not a multiple of the canvas"),
        ("vanilla", {"t_min": 2}, 32, "above t_max"),
    ],
)
def test_what_cannot_run_is_refused(gemma, name, options, length, message):
    with pytest.raises(BenchError, match=message):
        generate(gemma, load_decoder(name, **options), ["a"], length)


@pytest.mark.parametrize(
    ("model", "decoder", "pairs"),
    [
        (
            "tiny_masked",
            "oba",
            "lsp, prophet, vanilla, wino; oba works with diffusion_gemma, tiny_gemma",
        ),
        ("tiny_gemma", "lsp", "flowblock, oba, vanilla; lsp works with dream_7b_base"),
    ],
)
def test_a_wrong_pair_is_refused_with_those_that_work(bench, model, decoder, pairs):
    outcome = bench.attempt(f"model={model}", f"decoder={decoder}")
    assert (outcome.status, pairs in outcome.err, bench.folders) == (2, True, [])


def test_a_sweep_skips_wrong_pairs_and_lists_them(bench):
    outcome = bench.run("-m", "model=tiny_masked,tiny_gemma", "decoder=lsp,oba", "limit=1")
    assert "tiny_gemma with lsp, tiny_masked with oba" in outcome.err
    assert len(bench.folders) == 2


@pytest.fixture(scope="module", params=["cuda", "cuda:0+cuda:1"])
def on_gpus(request):
    if torch.cuda.device_count() <= request.param.count("+"):
        pytest.skip("needs more GPUs")
    return [load_model("tiny_gemma", request.param, dtype) for dtype in ("float64", "auto")]


@pytest.mark.cuda
@pytest.mark.parametrize(("name", "options"), DECODERS)
def test_cuda_agrees_with_the_cpu(exact, on_gpus, name, options):
    decoder, texts = load_decoder(name, max_denoising_steps=3, **options), totals_prompts(2)
    on_cpu, on_gpu, in_bf16 = (
        generate(model, decoder, texts, 32, batch_size=2) for model in (exact, *on_gpus)
    )
    assert [each.text for each in on_gpu] == [each.text for each in on_cpu]
    assert [each.committed_tokens for each in in_bf16] == [32] * 2
