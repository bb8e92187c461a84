"""Whether a run's timings can be trusted: its stalls, and which were taken in turn."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median_low

from dllm_bench.engine.stalls import SHORTEST_STALL, Timing, excess_seconds
from dllm_bench.metrics.run_data import RunData, Setup, Turns, commonest
from dllm_bench.store.jsonl import Line
from dllm_bench.store.migration import took_turns_without_ids

DEVICE_CLOCK = "device_seconds"
WALL_CLOCK = "decode_seconds"
CLOCK_NAMES = {DEVICE_CLOCK: "device", WALL_CLOCK: "wall"}
SLOW_ITEM_FACTOR = 2
MIN_STALLED_SHARE = 0.05  # of an item's time
# A ratio rests on the answers that were timed in turn, if they are this many or this share.
FEWEST_IN_TURN = 8
MIN_SHARE_IN_TURN = 0.4


def timing_of(sample: Line) -> Timing:
    """A prefill's time is in the item's, so its positions count too."""
    has_prefill = "prefill" in sample.get("encoder_passes", {})
    prefilled = sample["prompt_tokens"] if has_prefill else 0
    return Timing(sample["seconds"], sample["passes"], sample["computed_positions"] + prefilled)


def stalled_keys(samples: Mapping[str, Line], is_timed: bool = True) -> list[str]:
    """The items that took far longer than their work explains, in one pass or as a whole."""
    timings = [timing_of(sample) for sample in samples.values()]
    # In a batch an item's time depends on its neighbours, so only its passes can be judged.
    as_a_whole = excess_seconds(timings, SLOW_ITEM_FACTOR) if is_timed else [0.0] * len(timings)
    in_passes = [sample.get("stalled_seconds", 0.0) for sample in samples.values()]
    # If most items have a slow pass, the decoder causes it, and it is not a stall.
    usual = median_low(in_passes) if is_timed and len(in_passes) > 2 else 0.0
    least = SHORTEST_STALL if is_timed else 0.0
    return [
        key
        for key, timing, whole, passes in zip(samples, timings, as_a_whole, in_passes, strict=True)
        if whole or passes - usual > max(least, usual, MIN_STALLED_SHARE * timing.seconds)
    ]


def pass_clock(timings: Iterable[Line]) -> str:
    """The field with the time of passes: the device's own clock, if every timing has it."""
    has_device_clock = [DEVICE_CLOCK in timing for timing in timings]
    return DEVICE_CLOCK if has_device_clock and all(has_device_clock) else WALL_CLOCK


def ran_in_graphs(timing: Line) -> bool:
    return "graphs" in timing.get("static_path", "").split("+")


def had_to_leave_graphs(run: RunData) -> bool:
    """Whether some answer ran outside CUDA graphs for its own reason, and not after a failure."""
    timings = (timing for turns in run.turns.values() for timing in turns.values())
    return any(
        "static_path" in timing and "fallbacks" not in timing and not ran_in_graphs(timing)
        for timing in timings
    )


def setup_among(runs: Sequence[RunData], run: RunData, timing: Line) -> Setup:
    """Two models each take their own best path, so theirs need only agree on CUDA graphs."""
    if len({each.manifest["identity"]["conditions"]["model"] for each in runs}) > 1:
        timing = timing | {"static_path": "graphs" if ran_in_graphs(timing) else "no graphs"}
    return run.setup_of(timing)


def setups_of(runs: Sequence[RunData]) -> set[Setup | None]:
    """The distinct setups of the runs' own speeds."""
    firsts = [(run, next(iter(run.timings.values()), None)) for run in runs]
    return {setup_among(runs, run, timing) if timing else None for run, timing in firsts}


def turns_in_common(runs: Sequence[RunData], key: str) -> list[str | None]:
    """The ids of the turns that the runs took on one answer, under one setup, oldest first."""
    ids = []
    for id in runs[0].turns[key]:
        if not all(id in run.turns[key] for run in runs):
            continue
        if id is None and not took_turns_without_ids([run.manifest for run in runs]):
            continue
        if len({setup_among(runs, run, run.turns[key][id]) for run in runs}) == 1:
            ids.append(id)
    return ids


def took_turns(run: RunData, other: RunData) -> bool:
    """On at least one answer."""
    return any(turns_in_common([run, other], key) for key in run.turns if key in other.turns)


def timings_in_turn(runs: Sequence[RunData], keys: Collection[str]) -> list[dict[str, Line]]:
    """For each run, its timings from the last turn that it took with all the others.

    A run that failed an answer has no timing of it, and does not keep the others from theirs.
    """
    last_turns = {}
    setups = {}
    for key in keys:
        answered = [run for run in runs if key in run.turns]
        ids = turns_in_common(answered, key) if answered else []
        if ids:
            last_turns[key] = ids[-1]
            setups[key] = answered[0].setup_of(answered[0].turns[key][ids[-1]])
    setup = commonest(setups.values())
    kept = {key: id for key, id in last_turns.items() if setups[key] == setup}
    return [
        {key: run.turns[key][id] for key, id in kept.items() if key in run.turns} for run in runs
    ]


def fullest_turns(runs: Sequence[RunData]) -> dict[str, str]:
    """The turns that the most runs took together: the id of the latest, by the answer's key."""
    takers: Counter[tuple[str, str]] = Counter()
    for run in runs:
        takers.update((key, id) for key, turns in run.turns.items() for id in turns if id)
    most = max([2, *takers.values()])
    return {key: id for (key, id), count in takers.items() if count == most}


def preferring(run: RunData, turns: dict[str, str]) -> RunData:
    """The run with these turns as its latest, so that its ratios rest on them where they can."""
    reordered = {key: dict(timings) for key, timings in run.turns.items()}
    for key, id in turns.items():
        if id in reordered.get(key, {}):
            reordered[key][id] = reordered[key].pop(id)
    return replace(run, turns=reordered)


def in_turns(run: RunData, turns: dict[str, str]) -> RunData | None:
    """The run with only its timings from these turns. None if it took none of them."""
    taken: dict[str, Turns] = {
        key: {id: run.turns[key][id]} for key, id in turns.items() if id in run.turns.get(key, {})
    }
    return replace(run, turns=taken) if taken else None


@dataclass(frozen=True)
class SharedTimings:
    """The timings by which some runs are compared."""

    runs: list[RunData]  # each holds these timings as its samples
    is_in_turn: bool  # the machine's speed drifts, so only such timings can give a verdict

    @property
    def keys(self) -> set[str]:
        return {key for run in self.runs for key in run.samples}


def shared_timings(runs: Sequence[RunData], keys: Collection[str]) -> SharedTimings | None:
    """Timings taken in turn, if there are enough; else those of the setup that the runs share."""

    def shared(timings: list[dict[str, Line]], is_in_turn: bool) -> SharedTimings | None:
        timed = [run.with_samples(lines) for run, lines in zip(runs, timings, strict=True)]
        return SharedTimings(timed, is_in_turn) if all(timings) else None

    in_turn = shared(timings_in_turn(runs, keys), is_in_turn=True)
    if in_turn and len(in_turn.keys) >= min(FEWEST_IN_TURN, MIN_SHARE_IN_TURN * len(keys)):
        return in_turn
    if len(setups_of(runs)) > 1:
        return in_turn
    usable = [
        key for key in keys if all(key in run.timings or key not in run.turns for run in runs)
    ]
    apart = [{key: run.timings[key] for key in usable if key in run.timings} for run in runs]
    return shared(apart, is_in_turn=False) or in_turn
