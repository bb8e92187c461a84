"""The first items of stored runs, as they were when a rung was reached."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

from dllm_bench.metrics.measure import Source
from dllm_bench.metrics.run_data import RunData, Turns
from dllm_bench.metrics.timing import timings_in_turn


def item_of(key: str) -> str:
    """The key is a pooled run's: SEED/ID."""
    return key.partition("/")[2]


def item_order(run: RunData) -> list[str]:
    return list(dict.fromkeys(map(item_of, run.order)))


def first_items(run: RunData, count: int | None) -> RunData:
    items = set(item_order(run)[:count])

    def kept(lines: dict[str, Any]) -> dict[str, Any]:
        return {key: line for key, line in lines.items() if item_of(key) in items}

    order = [key for key in run.order if item_of(key) in items]
    with_error = run.with_error.intersection(order)
    return replace(
        run,
        asked=len(order),
        order=order,
        samples=kept(run.samples),
        turns=kept(run.turns),
        verdicts=kept(run.verdicts),
        failed=kept(run.failed),
        scored=[key for key in run.scored if item_of(key) in items],
        traces=kept(run.traces),
        with_error=with_error,
        errors=len(with_error),
        undecoded=len(with_error.difference(run.samples)),
    )


def as_first_timed(run: RunData) -> RunData:
    """A table reads an answer's last timing. A verdict reads its first, and so stays as it is.

    The first timing is moved to the end. Those on the run's present setup are still preferred.
    """

    def reordered(turns: Turns) -> Turns:
        latest_first = reversed(turns.items())
        return dict(sorted(latest_first, key=lambda turn: run.setup_of(turn[1]) == run.setup))

    return replace(run, turns={key: reordered(turns) for key, turns in run.turns.items()})


def stored_items(runs: Sequence[RunData], source: Source) -> int:
    """The length of the unbroken start that all the runs have. An error is no gap in it."""
    if source is Source.TIMINGS and len(runs) > 1:
        lines = timings_in_turn(runs, list(runs[0].turns))
    elif source in (Source.SCORES, Source.VERDICTS):
        lines = [run.verdicts for run in runs]
    elif source is Source.TRACES:
        lines = [run.traces for run in runs]
    else:
        lines = [run.samples for run in runs]
    keys = set.intersection(*map(set, lines)).union(*(run.with_error for run in runs))
    seeds = set.intersection(*(set(run.seeds) for run in runs))

    def is_stored(item: str) -> bool:
        return all(f"{seed}/{item}" in keys for seed in seeds)

    return len(list(takewhile(is_stored, item_order(runs[0]))))
