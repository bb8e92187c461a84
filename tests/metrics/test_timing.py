"""Stalls, on a fake clock, and rows that were not timed beside their baseline."""

import pytest
from commandline import read_jsonl, write_jsonl
from hypothesis import given
from hypothesis import strategies as st
from made_up_runs import edit_log, write_sweep_run
from scripted import answering, scripted, use_in_runs

from dllm_bench import generate, load_decoder, load_model
from dllm_bench.engine.stalls import Timing, excess_seconds
from dllm_bench.metrics.timing import stalled_keys
from dllm_bench.models.networks.transformer import Transformer

# Each item takes 8 passes for 4 answer tokens, and an engine warms up with 3 passes.
RUN = ("decoder=vanilla", "task=sudoku", "gen_length=8", "stop_at_eos=false")
WARM_UP = 3


class FakeClock:
    """Only a model call takes time: `usual` seconds, plus its entry in `delays`."""

    def __init__(self):
        self.now, self.calls, self.usual, self.delays = 0.0, 0, 0.125, {}

    def __call__(self):
        return self.now

    def tick(self):
        self.now += self.usual + self.delays.get(self.calls - WARM_UP, 0)
        self.calls += 1


@pytest.fixture
def clock(monkeypatch, tiny):
    clock, script = FakeClock(), answering(tiny, lambda prompt: "1234", 8)
    use_in_runs(monkeypatch, scripted(tiny, lambda tokens: clock.tick() or script(tokens)))
    for module in ("engine.loop", "models.devices.clock"):
        monkeypatch.setattr(f"dllm_bench.{module}.perf_counter", clock)
    return clock


@pytest.mark.parametrize(
    ("limit", "usual", "delays"),
    [
        (5, 0.125, {20: 12}),
        (1, 0.125, {4: 12}),  # there is no other item to compare with
        (5, 0.125, {0: 12}),
        (5, 0.125, dict.fromkeys(range(16, 24), 1.5)),  # a neighbour slows a whole item
        (5, 2.5, {20: 12}),  # a large model: the item takes less than twice its time
        (5, 0.125, {20: 12, 41: 30}),  # the second timing stalls too
    ],
)
def test_a_stalled_item_is_timed_again(bench, clock, limit, usual, delays):
    clock.usual, clock.delays = usual, delays
    outcome = bench.run(*RUN, f"limit={limit}")
    row = bench.row()
    assert row["tps"] == pytest.approx(4 / (8 * usual))
    assert (row["n"], row["retimed_items"], row["stalled_items"]) == (limit, 1, 0)
    [discarded] = [each["discarded_seconds"] for each in bench.log() if "discarded_seconds" in each]
    assert max(discarded) >= 8 * usual + 12
    assert "Timed again" in outcome.err
    assert "timed again after a stall: 1" in outcome.out
    calls = clock.calls
    bench.run(*RUN, f"limit={limit}")
    assert clock.calls == calls


@pytest.mark.parametrize("delays", [{}, {20: 0.2}, dict.fromkeys(range(0, 40, 8), 3)])
def test_noise_and_a_slow_pass_in_every_item_are_no_stalls(bench, clock, delays):
    clock.delays = delays
    outcome = bench.run(*RUN, "limit=5")
    assert clock.calls == WARM_UP + 40
    assert "stall" not in outcome.out


def test_a_prefill_is_no_stall(monkeypatch):
    clock = FakeClock()
    for module in ("engine.loop", "models.devices.clock"):
        monkeypatch.setattr(f"dllm_bench.{module}.perf_counter", clock)
    through_layers = Transformer.through_layers

    def a_tenth_for_each_token(network, tokens, *others):
        clock.now += 0.1 * len(tokens)
        return through_layers(network, tokens, *others)

    monkeypatch.setattr(Transformer, "through_layers", a_tenth_for_each_token)
    model = load_model("tiny_llada2", "cpu", kernels="plain", block_length=4)
    [result] = generate(model, load_decoder("vanilla"), [[9] * 200], 8)
    assert result.seconds - result.decode_seconds == pytest.approx(20)
    assert result.stalled_seconds == 0


def test_a_short_answer_to_a_long_prompt_is_no_stall():
    def sample(tokens, lost=0):
        counts = {"passes": tokens, "computed_positions": tokens, "prompt_tokens": 100}
        return counts | {"seconds": 1 + 0.04 * tokens + lost, "encoder_passes": {"prefill": 1}}

    samples = {"a": sample(200), "b": sample(150), "c": sample(180), "short": sample(3)}
    assert stalled_keys(samples | {"frozen": sample(160, lost=30)}) == ["frozen"]


def test_an_item_that_stays_slow_is_reported(bench, clock, no_figures):
    clock.delays = {20: 12, 41: 12, 49: 12}
    assert "still far out of line with their work: 1" in bench.run(*RUN, "limit=5").out
    assert (clock.calls, bench.row()["stalled_items"]) == (WARM_UP + 56, 1)
    bench.call("report", bench.root)
    assert "still far out of line" in (bench.root / "tables/sweep.md").read_text()


def test_a_stall_that_a_killed_command_left_is_timed_again_on_resume(bench, clock):
    bench.run(*RUN, "limit=5")
    first, *rest = bench.log()
    write_jsonl(bench.folder / "samples.jsonl", [first | {"seconds": 13.0}, *rest])
    bench.run(*RUN, "limit=5")
    assert (bench.row()["tps"], bench.row()["retimed_items"]) == (4, 1)


def test_a_stall_in_a_batched_run_is_reported(bench, clock):
    clock.delays = {20: 12}
    assert "still far out of line" in bench.run(*RUN, "limit=4", "batch_size=4").out
    assert sum(each["stalled_seconds"] for each in bench.log()) == pytest.approx(12)


@given(
    st.lists(st.tuples(st.integers(1, 500), st.integers(1, 4000)), min_size=1, max_size=20),
    st.floats(0.001, 2),
    st.booleans(),
)
def test_time_that_follows_the_passes_or_the_positions_is_never_a_stall(work, cost, by_passes):
    timings = [Timing(cost * (n if by_passes else n * width), n, n * width) for n, width in work]
    assert not any(excess_seconds(timings, 2))


def test_a_row_that_was_timed_apart_is_marked(bench, no_figures):
    for decoder, turn in (("vanilla", "first"), ("fast_dllm", "first"), ("lsp", "later")):
        write_sweep_run(bench.root, decoder, decoder, timing_id=turn)
    printed = bench.call("report", bench.root).out
    marked = [line.split()[2] for line in printed.splitlines() if "‡" in line[1:]]
    assert (marked, "Not measured side by side" in printed) == (["lsp"], True)
    flags = bench.summary().set_index("decoder")["side_by_side"].to_dict()
    assert flags == {"vanilla": True, "fast_dllm": True, "lsp": False}
    lines = (bench.root / "tables/sweep.md").read_text().splitlines()
    assert {"lsp" in line for line in lines if "‡" in line and line.startswith("|")} == {True}


def test_each_row_is_compared_with_the_timings_that_it_took_turns_with(bench):
    vanilla = write_sweep_run(bench.root, "vanilla", "vanilla", seconds=4.0)
    write_sweep_run(bench.root, "early", "early", seconds=1.0)
    later = {"timing_id": "later", "device": "another GPU"}
    write_sweep_run(bench.root, "late", "late", seconds=1.0, **later)
    again = [line | later | {"seconds": 3.0} for line in read_jsonl(vanilla / "samples.jsonl")]
    write_jsonl(vanilla / "timings.jsonl", again)
    rows = bench.summary().set_index("decoder")
    assert rows["speedup"].to_dict() == {"early": 4, "late": 3, "vanilla": 1}
    assert rows["side_by_side"].all()


@pytest.mark.parametrize(("in_turn", "speedup", "timed"), [(8, 2, 8), (1, 60 / 59, 30)])
def test_a_ratio_leaves_out_the_items_timed_apart_or_is_marked(bench, in_turn, speedup, timed):
    write_sweep_run(bench.root, "vanilla", "vanilla", [1] * 30, seconds=2.0)
    write_sweep_run(bench.root, "mine", "mine", [1] * 30)
    apart = {"timing_id": "later", "seconds": 2.0}
    edit_log(
        bench.root, "mine", "samples", lambda s: s[:in_turn] + [x | apart for x in s[in_turn:]]
    )
    row = bench.summary().set_index("decoder").loc["mine"]
    assert (row["speedup"], row["paired_timed_n"]) == (pytest.approx(speedup), timed)
    assert row["side_by_side"] == (timed < 30) == ("timed in turn" in str(row["notes"]))
