"""dLLM-Cache, d2Cache, Prophet, DPad and DAEDAL, and the examples that need the same interface."""

import json
from itertools import groupby
from pathlib import Path

import pytest
from commandline import read_jsonl
from scripted import totals_prompts

from dllm_bench import BenchError, generate, load_decoder, load_model
from dllm_bench.config.groups import user_configs

EXAMPLES = Path(__file__).parents[2] / "examples"
PROMPTS = [[9, 8, 7], [20, 21, 22, 23, 24]]
METHODS = ("dllm_cache", "d2cache", "prophet", "dpad", "daedal")
ONE_SETTING = slice(2, 3)  # of each method's recorded ones, where all would take too long


def assert_recorded_decodes(model, shared, name, batch_size, settings=slice(None)):
    cases = read_jsonl(shared / "reference/llada-more-baselines.jsonl")
    cases = [case for case in cases if case["decoder"] == name]
    assert len(cases) == 12
    groups = groupby(cases, lambda case: json.dumps([case["options"], case["gen_length"]]))
    for key, alike in [(key, list(group)) for key, group in groups][settings]:
        options, gen_length = json.loads(key)
        prompts = [case["prompt_ids"] for case in alike]
        decoder = load_decoder(name, **options)
        results = generate(model, decoder, prompts, gen_length, batch_size=batch_size)
        for case, result in zip(alike, results, strict=True):
            found = vars(result) | result.recorded | {"output_ids": result.token_ids}
            compared = case.keys() & {"output_ids", "passes", "computed_positions", "exited_early"}
            assert {key: found[key] for key in compared} == {key: case[key] for key in compared}


@pytest.mark.parametrize("name", METHODS)
def test_recorded_decodes(shared, name):
    model = load_model(shared / "reference/llada", "cpu", "float32")
    assert_recorded_decodes(model, shared, name, batch_size=3)
    assert_recorded_decodes(model, shared, name, batch_size=1, settings=ONE_SETTING)


@pytest.mark.cuda
@pytest.mark.parametrize("name", METHODS)
def test_recorded_decodes_on_a_gpu(shared, name):
    model = load_model(shared / "reference/llada", "cuda", "float32")
    assert_recorded_decodes(model, shared, name, batch_size=3, settings=ONE_SETTING)


def tokens(model, decoder, prompts=PROMPTS, gen_length=20):
    results = generate(model, decoder, prompts, gen_length, batch_size=2)
    return [result.token_ids for result in results]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("dllm_cache", {"prompt_refresh_every": 1, "answer_refresh_every": 1}),
        ("dllm_cache", {"prompt_refresh_every": 1, "update_ratio": 1}),
        ("d2cache", {"rollout_share": 1, "rank": "confidence", "candidates": 2}),
        ("dpad", {"scale": 10, "sigmas": 0, "early_stop": False}),
        ("prophet", {"margin_scale": 1000}),
        ("daedal", {"threshold": 1}),  # whose first length is already the longest
    ],
)
def test_with_its_shortcut_off_each_gives_vanillas_tokens(random_model, name, options):
    expected = tokens(random_model, load_decoder("vanilla", block_length=8))
    assert tokens(random_model, load_decoder(name, block_length=8, **options)) == expected


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("dllm_cache", {"steps": 24}),  # more steps than masks
        ("d2cache", {"candidates": 1, "block_length": 3, "tokens_per_pass": 2}),
        ("dpad", {"block_length": 8, "window": 6, "cache": "prefix", "threshold": 0.5}),
        ("daedal", {"initial_length": 4, "start_end_score": 0, "end_window": 2, "insert_below": 1}),
    ],
)
def test_each_runs_on_both_families_whatever_the_batch_or_trace(random_model, name, options):
    decoder = load_decoder(name, **options)
    alone = generate(random_model, decoder, PROMPTS, 20, trace=True)
    assert [result.token_ids for result in alone] == tokens(random_model, decoder)
    assert [result.committed_tokens for result in alone] == [20, 20]


@pytest.mark.parametrize("name", ["dllm_cache", "d2cache", "dpad"])
def test_those_that_save_compute_count_fewer_flops_for_as_many_passes(tiny, name):
    options = {"early_stop": False} if name == "dpad" else {}
    decoders = [
        load_decoder(name, block_length=16, **options),
        load_decoder("vanilla", block_length=16),
    ]
    ours, vanilla = (generate(tiny, decoder, totals_prompts(1), 48)[0] for decoder in decoders)
    assert ours.passes == vanilla.passes
    assert ours.flops < 0.9 * vanilla.flops


def test_prophets_anchor_may_be_text_and_be_placed_from_the_end(tiny):
    decoder = load_decoder("prophet", anchor="12", anchor_start=-6, margin_scale=0)
    [result] = generate(tiny, decoder, PROMPTS[:1], 16)
    anchor = tiny.card.codec.tokenize("12")
    assert result.token_ids[10 : 10 + len(anchor)] == anchor
    assert (result.passes, result.recorded) == (1, {"exited_early": 1})


@pytest.mark.parametrize(
    "options", [{"answer_start": 16}, {"anchor": "1"}, {"anchor": "1", "anchor_start": -17}]
)
def test_prophet_refuses_a_place_that_is_missing_or_off_the_canvas(tiny, options):
    with pytest.raises(BenchError, match=r"decoder\.\w+_start"):
        generate(tiny, load_decoder("prophet", **options), PROMPTS, 16)


def example(name, **options):
    with user_configs(str(EXAMPLES)):
        return load_decoder(name, **options)


@pytest.mark.parametrize(
    "options",
    [{"block_length": 8}, {"block_length": None, "rank": "entropy", "schedule": "timestep"}],
)
def test_draft_and_verify_is_lossless_and_saves_passes(random_model, options):
    results = generate(random_model, example("draft_and_verify", **options), PROMPTS, 20)
    expected = tokens(random_model, load_decoder("vanilla", **options))
    assert [result.token_ids for result in results] == expected
    assert sum(result.passes for result in results) < 2 * 20


def test_guidance_is_vanilla_at_scale_0_and_else_follows_its_formula(random_model):
    unguided = tokens(random_model, example("guidance", scale=0), gen_length=8)
    assert unguided == tokens(random_model, load_decoder("vanilla"), gen_length=8)
    card = random_model.card
    for prompt in PROMPTS:
        prompted, blind = (
            random_model.logits([*start, card.mask_id])[-1 - card.shift]
            for start in (prompt, [card.mask_id] * len(prompt))
        )
        guided = blind + 4 * (prompted - blind)
        guided[card.mask_id] = -float("inf")
        assert tokens(random_model, example("guidance", scale=3), [prompt], 1) == [
            [guided.argmax()]
        ]
