"""Admission and promotion on scripted predictions, and the diagnostics built on them."""

import math
from copy import deepcopy
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dllm_bench import load_decoder
from dllm_bench.config.sweep import resolve_runs
from dllm_bench.decoders.native import accept
from dllm_bench.engine.results import Prompt
from dllm_bench.engine.settings import EngineSettings
from dllm_bench.engine.uniform.canvas import BlockPrediction
from dllm_bench.engine.uniform.sequence import UniformSequence
from dllm_bench.metrics.contrasts import value_on
from dllm_bench.metrics.definitions import BLOCKS
from dllm_bench.metrics.promotion import solve_alpha
from dllm_bench.models.card import UniformCard
from dllm_bench.models.families.gemma_reader import SAMPLER_DEFAULTS

SIZE, WORD, END = 4, 7, 1
SETTLED, UNSURE = [0.0] * SIZE, [0.0, 1.0, 2.0, 3.0]


class Driver:
    """Plays the model's part, a pass at a time."""

    def __init__(self, tiny, name, blocks=3, **options):
        sampler = SAMPLER_DEFAULTS | {"canvas_length": SIZE}
        card = UniformCard(tiny.card.checkpoint, tiny.card.codec, 10**6, (END,), 999, sampler)
        decoder = load_decoder(name, **options).for_model(card).with_sampler(sampler)
        settings = EngineSettings(gen_length=blocks * SIZE, stop_at_eos=True)
        self.sequence = UniformSequence(Prompt("item", [5]), card, decoder, settings, trace=False)
        self.sequence.advance(None)
        self.canvas, self.passes = self.sequence.canvas, 0

    def serve(self, *entropies, tops=()):
        """One list of entropies a live block. A block's signal is (its place, the pass)."""
        assert len(entropies) == len(self.canvas.live)
        self.passes += 1
        tops = [np.array(each) for each in tops] or [np.full(SIZE, WORD)] * len(entropies)
        self.sequence.advance(
            [
                BlockPrediction(top, top, np.array(entropy), (at, self.passes))
                for at, (top, entropy) in enumerate(zip(tops, entropies, strict=True))
            ]
        )


def test_acceptance_counts_the_entropy_before_a_position():
    # In rising order the sums before are 0, 0.02, 0.08 and 0.58.
    assert accept(np.array([0.5, 0.06, 0.9, 0.02]), 0.1).tolist() == [True, True, False, True]


@pytest.mark.parametrize(
    ("options", "signal", "time"),
    [
        ({"promote": "tokens"}, None, 48),
        ({"promote": "signal"}, (1, 2), 48),
        ({"promote": "time"}, (1, 2), 46),
        ({"warm_up_signal": False}, None, 46),
    ],
)
@pytest.mark.parametrize("name", ["oba", "flowblock"])
def test_promotion_keeps_what_the_option_says(tiny, name, options, signal, time):
    driver = Driver(tiny, name, **options)
    if name == "flowblock":  # open its gate first, with a block that is accepted but not stable
        driver.serve(UNSURE, tops=[[9] * SIZE])
        driver.serve(SETTLED, tops=[[8] * SIZE])
        signal = signal and (1, 4)
    driver.serve(SETTLED, UNSURE)
    assert (driver.canvas.live[1].signal is None) == ("warm_up_signal" in options)
    assert driver.canvas.live[0].signal is not None
    random = deepcopy(driver.canvas.live[1].random)
    driver.serve(SETTLED, UNSURE)

    promoted, *fresh = driver.canvas.live
    assert driver.canvas.committed == SIZE
    assert (promoted.signal, promoted.time, promoted.history) == (signal, time, [])
    assert promoted.tokens.tolist() == [WORD, WORD, *driver.canvas.noise(random)[2:]]
    assert driver.sequence.request.temperatures[0] == pytest.approx(0.4 + 0.4 * time / 48)
    assert [(each.signal, each.time) for each in fresh] == [(None, 48)] * (name == "oba")


def test_a_promoted_block_that_looked_settled_must_settle_again(tiny):
    driver = Driver(tiny, "oba", blocks=2)
    driver.serve(SETTLED, SETTLED)
    driver.serve(SETTLED, SETTLED)
    driver.serve(SETTLED)
    assert driver.canvas.committed == SIZE
    driver.serve(SETTLED)
    assert driver.sequence.is_done


def test_a_promoted_block_with_no_time_left_still_gets_a_pass(tiny):
    driver = Driver(tiny, "oba", blocks=2, max_denoising_steps=3)
    for _ in range(3):
        driver.serve(UNSURE, UNSURE)
    assert (driver.canvas.committed, driver.canvas.live[0].time) == (SIZE, 1)
    driver.serve(UNSURE, tops=[[9] * SIZE])
    assert driver.sequence.result().token_ids == [WORD] * SIZE + [9] * SIZE


def test_nothing_of_a_warm_up_block_follows_the_end_token(tiny):
    driver = Driver(tiny, "oba")
    for _ in range(2):
        driver.serve(SETTLED, SETTLED, tops=[[WORD, WORD, END, END], [9] * SIZE])
    result = driver.sequence.result()
    assert driver.sequence.is_done
    assert (result.token_ids, result.answer_tokens) == ([WORD] * 2 + [END] * 10, 2)
    assert (len(result.blocks), result.passes_by_width) == (1, {"2": 2})


@pytest.mark.parametrize(("gate", "live"), [(0.49, 2), (0.5, 1)])
def test_flowblocks_gate(tiny, gate, live):
    driver = Driver(tiny, "flowblock", gate=gate)
    driver.serve(UNSURE)
    assert len(driver.canvas.live) == 1
    driver.serve([0.0, 0.0, 1.0, 3.0])  # one of the two rejected positions is now accepted
    assert len(driver.canvas.live) == live


def test_flowblock_fills_its_window_and_no_more(tiny):
    driver, widths = Driver(tiny, "flowblock", blocks=6, window=3), []
    for step in range(7):
        widths.append(len(driver.canvas.live))
        driver.serve(*[SETTLED] * widths[-1], tops=[[10 + step] * SIZE] * widths[-1])
    assert widths == [1, 1, 2, 2, 3, 3, 3]


def test_the_gate_is_stricter_on_code():
    specs = resolve_runs(["model=diffusion_gemma", "decoder=flowblock", "task=gsm8k,mbpp"], True)
    assert [spec.decoder.gate for spec in specs] == [0.6, 0.8]


def test_block_diagnostics_by_hand(tiny):
    driver = Driver(tiny, "oba", blocks=2)
    driver.serve(UNSURE, UNSURE, tops=[[WORD, 9, 9, 9], [WORD] * SIZE])
    driver.serve(SETTLED, UNSURE)
    driver.serve(SETTLED, UNSURE)
    driver.serve([0.0, 0.0, 1.0, 3.0])
    driver.serve(SETTLED)
    result = driver.sequence.result()
    sample = vars(result) | {"id": "the item"}
    assert {
        measure.name: value_on([sample], measure)
        for measure in BLOCKS
        if not measure.needs_baseline
    } == {
        "passes_per_block": 2.5,
        **{"live_1": 40, "live_2": 60, "live_3": 0, "live_4": 0},
        **{"promoted_final_on_entry": 50, "promoted_final": 75, "promoted_survival": 100},
        **{"fresh_final": 25, "fresh_survival": 50},
    }


def fit_alpha(blocks, passes, native_passes):
    """`blocks` has each answer's number of blocks."""
    reached = [sum(count > block for count in blocks) for block in range(max([1, *blocks]))]
    [alpha] = solve_alpha(np.array([reached], float), np.array([passes / native_passes]))
    return None if np.isnan(alpha) else alpha


@pytest.mark.parametrize(
    ("blocks", "passes", "alpha"),
    [
        ([2], 10 + 5, 0.5),
        ([2, 2], 2 * (10 + 13), -0.3),
        ([4], 10 + 5 + 7.5 + 6.25, 0.5),
        ([1, 3], 10 + (10 + 12 + 12.4), -0.2),
        ([3], 30, 0),
    ],
)
def test_alpha_by_hand(blocks, passes, alpha):
    assert fit_alpha(blocks, passes, native_passes=10) == pytest.approx(alpha, abs=1e-6)


@given(st.floats(-0.8, 0.8), st.integers(2, 12))
def test_alpha_from_a_simulation_with_whole_passes(alpha, most_blocks):
    random, native_passes, passes = Random(0), 20, 0
    blocks = [random.randint(1, most_blocks) for _ in range(1500)]
    for count in blocks:
        previous = 0
        for _ in range(count):
            previous = math.floor(native_passes - alpha * previous + random.uniform(-0.5, 1.5))
            passes += previous
    assert fit_alpha(blocks, passes, native_passes) == pytest.approx(alpha, abs=0.01)


@pytest.mark.parametrize(
    ("blocks", "passes"), [([1, 1], 20), ([1, 1], 17), ([], 0), ([2], 9), ([2], 31)]
)
def test_no_alpha_without_a_solution(blocks, passes):
    assert fit_alpha(blocks, passes, native_passes=10) is None


def test_the_diagnostics_reach_the_summary(bench):
    bench.run("-m", "model=tiny_gemma", "decoder=vanilla,oba", "limit=2", "trace_items=1")
    oba, native = bench.summary().to_dict("records")
    assert -1 < oba["alpha_fit"] < 1
    assert oba["predicted_speedup"] == pytest.approx((1 + oba["alpha_fit"]) / oba["r"])
    assert oba["decode_speedup"] == pytest.approx((1 + oba["alpha"]) / oba["r"])
    assert (oba["passes_prefill"], oba["passes_append"]) == (2, oba["blocks"] - 2)
    assert oba["tpf_serving"] == pytest.approx(
        oba["answer_tokens"] / (oba["passes"] + oba["blocks"])
    )
    assert oba["decode_tps"] > oba["tps"]
    assert (native["live_1"], native["flip_scope"]) == (100, "block")
    assert math.isnan(native["alpha_fit"])
    assert math.isnan(native["promoted_final"])


@pytest.mark.parametrize("settles", [True, False])
def test_without_settling_a_block_is_promoted_with_its_signal_and_time_alone(tiny, settles):
    driver = Driver(tiny, "oba", settle_before_promotion=settles)
    driver.serve(SETTLED, SETTLED)
    assert driver.canvas.live[0].tokens.tolist() == [WORD] * SIZE
    driver.serve(SETTLED, SETTLED)
    promoted = driver.canvas.live[0]
    assert (promoted.signal, promoted.time) == ((1, 2), 46)
    assert (promoted.tokens == WORD).tolist() == [settles] * SIZE
