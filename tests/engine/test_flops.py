"""The engine's count of FLOPs, against torch's own counter on the plain path."""

import numpy as np
import pytest
import torch
import transformers
from checkpoints import write_bert
from models.test_families import write_stock
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from dllm_bench import generate, load_decoder, load_model
from dllm_bench.decoder_api import Attention, Decoder, Recompute
from dllm_bench.models.flops import RouterFlops
from dllm_bench.routers.networks import BlockSelector, ConfidenceFilter, PositionSelector

PROMPT = list(range(5, 26))


def flops_of_experts(tokens, weights, *_, **__):
    return 2 * tokens[0] * weights[1] * weights[2]


def counted(function):
    """The counter knows neither the CPU's fused attention nor the experts' grouped product."""
    formulas = {torch.ops.aten._grouped_mm: flops_of_experts}
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False, custom_mapping=formulas) as c:
        result = function()
    return result, c.get_total_flops()


def assert_counted(model, decoder, gen_length=8, prompt=PROMPT, tolerance=0.002):
    [result], flops = counted(lambda: generate(model, decoder, [prompt], gen_length))
    assert result.flops == pytest.approx(flops, rel=tolerance)
    return result


def plain(source):
    return load_model(source, device="cpu", dtype="float32", kernels="plain", chat_template=False)


@pytest.fixture(scope="module")
def masked(random_model):
    return plain(random_model.card.checkpoint.folder)


class EveryRequest(Decoder):
    """It makes one request of each kind, and then fills the canvas."""

    def decode(self, canvas):
        first = yield canvas.predict(refresh=True)
        block = range(4)
        guesses = [first[:1], first[1:2]]
        yield canvas.predict(block, window=block, shadows=block)
        yield canvas.predict_each(guesses, block, window=block)
        yield canvas.predict_each(guesses)
        yield canvas.predict(block, only=[*block, 7], refresh=True)
        yield canvas.predict(block, only=[*block, 7], window=block)
        canvas.commit(first)

    def max_idle_passes(self, gen_length):
        return 10


class OpenModel(EveryRequest):
    """It reads attention, reuses features, and masks the prompt."""

    def decode(self, canvas):
        watched = yield canvas.predict(attention=Attention(layers=[0, -1]))
        watched.attention.reduce(lambda layers: sum(layers).sum(dim=0))
        drifting = Recompute([-9], range(-4, 8), lambda new, old: (new - old).norm(dim=1), count=3)
        for _ in range(2):
            yield canvas.predict(recompute=lambda layer: drifting if layer else None)
        yield canvas.predict_each([([-1], [canvas.mask_id]), ([], [])])
        last = yield canvas.predict(attention=Attention(per_head=True))
        last.attention.reduce(lambda layers: sum(layers).sum(dim=(0, 1)))
        canvas.commit(last)


@pytest.mark.parametrize("cache", ["none", "prefix", "dual"])
def test_llada_and_dream(masked, cache):
    assert_counted(masked, load_decoder("fast_dllm", cache=cache, block_length=4, threshold=0.3))


@pytest.mark.parametrize("decoder", [EveryRequest(), OpenModel()], ids=["requests", "open"])
def test_every_kind_of_request(masked, decoder):
    assert_counted(masked, decoder)


@pytest.mark.parametrize("cache", ["none", "prefix"])
def test_llada2_with_its_active_experts(cache):
    decoder = load_decoder("llada2_threshold", cache=cache, block_length=4, threshold=0)
    assert_counted(plain("tiny_llada2"), decoder)


@pytest.mark.parametrize("decoder", ["vanilla", "oba"])
def test_gemma_with_its_encoder_and_beyond_its_window(gemma, decoder):
    result = assert_counted(gemma, load_decoder(decoder, max_denoising_steps=2), 32)
    assert result.encoder_passes == {"prefill": 1, "append": 1}


def test_an_autoregressive_model_with_its_prefill(tmp_path):
    write_stock(tmp_path, "qwen3", tied=True)
    assert_counted(plain(tmp_path), load_decoder("autoregressive", end_tokens="ban"))


@pytest.mark.parametrize(
    ("family", "options"),
    [("sdar", {}), ("fast_dllm_v2", {}), ("fast_dllm_v2", {"block_cache": True})],
)
def test_sdar_and_fast_dllm_v2(shared, family, options):
    decoder = load_decoder(family, threshold=0.1, **options)
    assert_counted(plain(shared / "reference" / family), decoder, prompt=2 * PROMPT)


@pytest.mark.parametrize("model_type", ["modernbert", "albert"])
def test_a_masked_lm_at_another_length_than_it_was_fitted_on(tmp_path, model_type):
    write_bert(tmp_path)  # for its tokenizer
    ids = dict.fromkeys(("pad", "bos", "eos", "cls", "sep"), 0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"vocab_size": 30, "intermediate_size": 24}
    tokens = {f"{name}_token_id": id for name, id in ids.items()}
    config = transformers.AutoConfig.for_model(model_type, **sizes, **tokens)
    transformers.AutoModelForMaskedLM.from_config(config).save_pretrained(tmp_path)
    assert_counted(plain(tmp_path), load_decoder("vanilla"), 2, prompt=4 * PROMPT)


@pytest.mark.parametrize(
    ("network", "inputs", "positions"),
    [
        (BlockSelector(48, 32), [(1, 9), (1, 9, 48)], 9),
        (PositionSelector(), [(1, 9, 5)], 9),
        (ConfidenceFilter(32), [(32,)], 1),
    ],
)
def test_a_routers_formula(network, inputs, positions):
    _, flops = counted(lambda: network(*map(torch.zeros, inputs)))
    assert RouterFlops(network)(positions) == flops


def test_routers_add_to_an_items_flops():
    """LBS runs with two of its layers folded into one, and LPS in numpy, unseen by torch."""
    model = plain("tiny_masked")
    with_lbs, without = (
        load_decoder("eb_decode", lbs=lbs, lps=False, threshold=0, lbs_threshold=1)
        for lbs in (True, False)
    )
    flops = assert_counted(model, with_lbs, 32, PROMPT[:2], tolerance=0.03).flops
    assert flops > 1.1 * generate(model, without, [PROMPT[:2]], 32)[0].flops


def test_the_count_is_the_same_on_any_kernels_in_a_batch_and_when_traced(masked):
    decoder = load_decoder("fast_dllm", cache="dual", block_length=4, threshold=1)
    prompts = [PROMPT, PROMPT[:7]]
    alone = [result.flops for result in generate(masked, decoder, prompts, 8)]
    folder = masked.card.checkpoint.folder
    for kernels in ("auto", "static"):
        model = load_model(folder, device="cpu", kernels=kernels, chat_template=False)
        results = generate(model, decoder, prompts, 8, batch_size=2, trace=True)
        np.testing.assert_array_equal([result.flops for result in results], alone)
