import math
from types import SimpleNamespace

import pandas as pd
import pytest
from commandline import read_jsonl, write_jsonl
from scripted import answering, scripted, use_in_runs, with_confidences

from dllm_bench import generate, load_decoder
from dllm_bench.metrics.contrasts import value_on
from dllm_bench.metrics.definitions import MEASURES
from dllm_bench.metrics.stages import stage_curves
from dllm_bench.metrics.totals import trace_totals
from dllm_bench.metrics.traces import trace_counts

BOTH = ("-m", "decoder=vanilla,fast_dllm", "task=sudoku", "limit=2")


@pytest.fixture
def answer_with(monkeypatch, tiny):
    def use(text, gen_length):
        use_in_runs(monkeypatch, scripted(tiny, answering(tiny, lambda prompt: text, gen_length)))
        return f"gen_length={gen_length}"

    return use


def rewrite_samples(folder, *changes):
    samples = read_jsonl(folder / "samples.jsonl")
    write_jsonl(folder / "samples.jsonl", [a | b for a, b in zip(samples, changes, strict=True)])


def by_decoder(bench):
    return bench.summary().set_index("decoder").to_dict("index")


@pytest.mark.parametrize("task", ["sudoku", "countdown", "running_totals"])
def test_prompt_tokens_are_never_counted(bench, answer_with, task):
    length = answer_with("12341", 8)
    for size in (8, 98):
        bench.run(f"task={task}", "limit=1", length, f"task.prompt={'x' * size}")
    samples = [each for folder in bench.folders for each in read_jsonl(folder / "samples.jsonl")]
    assert sorted((s["prompt_tokens"], s["answer_tokens"]) for s in samples) == [(10, 5), (100, 5)]


def test_tpf_counts_the_answer_and_not_the_canvas(bench, answer_with):
    bench.run("decoder=vanilla", "limit=2", "stop_at_eos=false", answer_with("123", 8))
    row = bench.row()
    assert (row["tpf"], row["tpf_canvas"], row["stop_at_eos"]) == (3 / 8, 1, False)
    assert (row["empty_rate"], row["cut_off_rate"], row["unparsed_rate"]) == (0, 0, 100)


def test_an_answer_that_starts_with_an_end_token_is_empty(bench, answer_with):
    bench.run("decoder=vanilla", "limit=2", answer_with("", 8))
    row = bench.row()
    assert (row["answer_tokens"], row["tpf"], row["empty_rate"], row["accuracy"]) == (0, 0, 100, 0)


def test_an_answer_with_no_end_token_is_cut_off(bench, answer_with):
    bench.run("limit=1", answer_with("1234", 4))
    assert bench.row()["cut_off_rate"] == 100


def test_ratios_come_from_sums(bench):
    bench.run(*BOTH)
    fast, vanilla = bench.folders

    def counts(tokens, passes, seconds):
        clocks = {"seconds": seconds, "decode_seconds": seconds / 2}
        return {"answer_tokens": tokens, "passes": passes, **clocks}

    rewrite_samples(vanilla, counts(10, 20, 2.0), counts(30, 20, 2.0))
    rewrite_samples(fast, counts(10, 2, 0.5), counts(50, 8, 1.5))
    expected = {"tpf": 6, "tps": 30, "decode_tps": 60, "speedup": 3, "latency_ratio": 2}
    expected |= {"alpha": 5, "r": 2, "break_even_margin": 4}
    rows = by_decoder(bench)
    assert {key: rows["fast_dllm"][key] for key in expected} == pytest.approx(expected)
    assert (rows["vanilla"]["speedup"], rows["vanilla"]["alpha"]) == (1, 0)
    assert all(
        math.isnan(rows["fast_dllm"][key]) for key in ("throughput", "alpha_fit", "flip_rate")
    )


def test_a_batched_run_gives_throughput_in_place_of_tps(bench):
    bench.run(*BOTH, "batch_size=2")
    row = by_decoder(bench)["fast_dllm"]
    assert row["throughput"] > 0
    assert row["alpha"] > 0
    assert all(math.isnan(row[key]) for key in ("tps", "speedup", "r"))


@pytest.mark.parametrize(
    "difference", ["batch_size=2", "model.dtype=float64", "task.clues=6", "stop_at_eos=false"]
)
def test_no_speed_up_against_an_unlike_baseline(bench, difference):
    bench.run("decoder=vanilla", "task=sudoku", "limit=2", difference)
    bench.run("decoder=fast_dllm", "task=sudoku", "limit=2")
    assert math.isnan(by_decoder(bench)["fast_dllm"]["speedup"])


@pytest.mark.parametrize("change", [{"device": "NVIDIA H100"}, {"prompt_hash": "other"}])
def test_no_speed_up_across_devices_or_prompts(bench, change):
    bench.run(*BOTH)
    assert by_decoder(bench)["fast_dllm"]["speedup"] > 0
    rewrite_samples(bench.folders[1], change, change)
    assert math.isnan(by_decoder(bench)["fast_dllm"]["speedup"])


def test_timings_from_unlike_devices_are_not_pooled(bench):
    bench.run("limit=2")
    rewrite_samples(bench.folder, {}, {"device": "NVIDIA H100", "answer_tokens": 7, "seconds": 2})
    row = bench.row()
    assert (row["tps"], row["timed_n"], row["device"]) == (3.5, 1, "NVIDIA H100")
    assert "from 1 of its 2 answers, since they were timed with different devices" in row["notes"]


def test_the_baseline_is_the_protocols_vanilla_unless_another_is_named(bench):
    bench.run(*BOTH, "decoder.tokens_per_step=4")
    assert bench.summary()["speedup"].isna().all()
    bench.run(*BOTH)
    summary = bench.summary().fillna({"options": ""})
    [plain] = summary.query("decoder == 'vanilla' and options == ''")["run"]
    assert set(summary["baseline"]) == {plain}
    bench.run(*BOTH, "baseline=fast_dllm")
    assert bench.summary().query("decoder == 'fast_dllm'")["speedup"].tolist() == [1]


def test_a_change_shared_with_the_baseline_still_compares(bench):
    bench.run(*BOTH, "decoder.block_length=8")
    assert by_decoder(bench)["fast_dllm"]["speedup"] > 0


def test_flips_and_delays_by_hand(tiny):
    # A 4-token answer and 4 of padding, committed left to right, one a pass.
    end = tiny.card.end_ids[0]
    tops = [[55, 56, 57, 58], [55, 56, 59, 58], [55, 56, 57, 59], [55, 56, 57, 59]]

    def script(sequence):
        done = min(3, int((sequence[1:] != tiny.card.mask_id).sum()))
        return with_confidences(tiny, tops[done] + [end] * 4, [0.5] * 8)(sequence)

    [result] = generate(scripted(tiny, script), load_decoder("vanilla"), [[10]], 8, trace=True)
    counts = trace_counts(result.trace, result.token_ids[:4])
    line = counts | {"id": "the item"}
    expected = {
        # Passes 1 to 3 start at 25, 50 and 75% of the answer, and flip 1 of 3, 2 of 2, 0 of 1.
        **{"flip_rate": 50, "flip_rate_overall": 50},
        # Of the canvas, passes 2 to 6 do, with 6 + 5 + 4 + 3 + 2 pairs.
        "flip_rate_canvas": 10,
        # The four first hold their final tokens at passes 0, 0, 0 and 2.
        "delay": (0 + 1 + 2 + 1) / 4,
        **{"delay_1": 75, "delay_3": 0, "delay_5": 0, "delay_10": 0},
    }
    assert {name: value_on([line], MEASURES[name]) for name in expected} == pytest.approx(expected)
    run = SimpleNamespace(traces={"the item": line})
    assert trace_totals(run) == {"flip_pairs": 6, "flip_scope": "all"}
    stages = {row["completion"]: row for row in stage_curves(run) if row["passes"]}
    assert {at: row["flip_rate"] for at, row in stages.items()} == pytest.approx(
        {0: None, 0.2: 100 / 3, 0.5: 100, 0.7: 0}
    )
    entropy = math.log(2) + 0.5 * math.log(tiny.card.vocabulary - 2)
    assert (stages[0.5]["tokens_per_pass"], stages[0.5]["entropy"]) == pytest.approx((1, entropy))


@pytest.mark.parametrize(("cache", "scope"), [("prefix", "all"), ("dual", "block")])
def test_a_run_fills_the_flip_rate_and_says_what_it_covers(bench, cache, scope):
    bench.run("limit=2", "trace_items=2", f"decoder.cache={cache}")
    row = bench.row()
    assert (row["flip_scope"], row["flip_pairs"] > 0) == (scope, True)
    assert 0 <= row["flip_rate"] <= 100
    assert row["decoder_overhead"] > 0
    assert pd.read_csv(bench.root / "curves.csv")["completion"].tolist() == [
        at / 10 for at in range(10)
    ]
