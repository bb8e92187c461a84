"""Breadth-first work: every run gets its first items before any run gets more.

A round takes all runs to the same place in their seeded order of items. So whenever the work
stops, the runs that are compared with each other hold the same items.
"""

import logging
import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import chain, count
from pathlib import Path

from tqdm import tqdm

from dllm_bench.errors import BenchError
from dllm_bench.runs.budget import Budget
from dllm_bench.runs.execute import distinct_plans, execute_all, panel_of
from dllm_bench.runs.run_plan import RunPlan
from dllm_bench.runs.turns import items_to_time_again
from dllm_bench.runs.workers import Workers
from dllm_bench.store.folder import ERRORS, SAMPLES, TIMINGS, RunFolder

logger = logging.getLogger(__name__)
FIRST_ROUND = 4  # items; it is done whatever the budget, so that no cell is empty
ITEMS_PER_TIMED_ITEM = 4  # where a batched run gives the accuracy, and a timed one the speed
MIN_USEFUL_SHARE = 0.1  # of the budget, for one more round after a shortened one


def round_sizes() -> Iterator[int]:
    """Few rounds, since each one loads every model again."""
    return chain([FIRST_ROUND, 16], (64 << doublings for doublings in count()))


@dataclass
class RunProgress:
    plan: RunPlan
    pace: int  # a round's items for each item of this run
    done: set[str] = field(default_factory=set)  # the stored items that need no new turn
    failed: set[str] = field(default_factory=set)
    seconds: dict[tuple[str, str | None], float] = field(default_factory=dict)  # of each decode
    outdated: set[tuple[str, str | None]] = field(default_factory=set)  # not used for forecasts

    def read(self, to_time_again: Collection[str]) -> None:
        folder = RunFolder(self.plan.path)
        lines = chain(folder.lines(SAMPLES), folder.lines(TIMINGS))
        self.seconds = {(line["id"], line.get("timing_id")): line["seconds"] for line in lines}
        self.done = {id for id, _ in self.seconds if id not in to_time_again}
        self.failed = folder.read(ERRORS).keys() - {id for id, _ in self.seconds}

    def items_in(self, size: float) -> int:
        return math.ceil(min(len(self.plan.prompts), size / self.pace))

    def missing(self, size: float) -> int:
        return sum(p.id not in self.done for p in self.plan.prompts[: self.items_in(size)])

    def has_untried_items(self, size: float) -> bool:
        tried = self.done | self.failed
        return any(prompt.id not in tried for prompt in self.plan.prompts[: self.items_in(size)])

    def seconds_needed(self, size: float) -> float:
        """On one worker, at this run's own measured speed."""
        recent = [seconds for key, seconds in self.seconds.items() if key not in self.outdated]
        measured = recent or list(self.seconds.values())
        return self.missing(size) * sum(measured) / max(1, len(measured))


def read_progress(runs: list[RunProgress]) -> None:
    plans = [run.plan for run in runs]
    again = items_to_time_again(plans, {plan.path: plan.prompts for plan in plans})
    for run in runs:
        run.read(again[run.plan.path])


class Rounds:
    def __init__(self, plans: list[RunPlan], workers: Workers, budget: Budget) -> None:
        self.failures: dict[Path, BenchError] = {}
        self._workers = workers
        self._budget = budget
        panels = defaultdict(list)
        for plan in distinct_plans(plans):
            panels[panel_of(plan)].append(plan)
        self._unfinished: dict[str, list[RunProgress]] = {}
        for key, panel in panels.items():
            timed = [plan.identity["timed"] for plan in panel]
            pace = 1 if all(timed) else ITEMS_PER_TIMED_ITEM
            self._unfinished[key] = [
                RunProgress(plan, pace if is_timed else 1)
                for plan, is_timed in zip(panel, timed, strict=True)
            ]
        read_progress(self._runs())
        # Wall time for each second of decoding: workers lower it, loading and grading raise it.
        self._wall_share = 1 / workers.shape(plans[0].loader).size if plans else 1.0

    @property
    def is_finished(self) -> bool:
        return not self._unfinished

    def seconds_needed(self, size: float = math.inf) -> float:
        return self._wall_share * sum(run.seconds_needed(size) for run in self._runs())

    def run(self, largest: float = math.inf) -> Iterator[int]:
        """Yields each round's size when it is done. It ends early if the budget is spent."""
        reached = 0
        for scheduled in round_sizes():
            if self.is_finished or scheduled > largest:
                return
            while self._largest_that_fits(scheduled) < scheduled:
                size = self._shortened_size(scheduled)
                if size <= reached:
                    return
                reached = size
                self._run_round(size)
                yield size
                if self._budget.seconds_left < MIN_USEFUL_SHARE * self._budget.seconds:
                    return
            reached = scheduled
            if self._run_round(scheduled):
                yield scheduled

    def time_left_text(self) -> str:
        needed = tqdm.format_interval(self.seconds_needed())
        return f"At the measured speed, all the remaining items would take about {needed}."

    def seconds_for_next_step(self) -> float:
        return self.seconds_needed(self._next_step())

    def has_untried_items(self, size: float = math.inf) -> bool:
        return any(run.has_untried_items(size) for run in self._runs())

    def _runs(self) -> list[RunProgress]:
        return [run for runs in self._unfinished.values() for run in runs]

    def _shortened_size(self, scheduled: int) -> int:
        """The size of a round that the budget cannot hold whole."""
        size = self._largest_that_fits(scheduled)
        if self.has_untried_items(size) or not self._may_measure_again():
            return size
        for run in self._runs():
            run.outdated = set(run.seconds)
        return min(self._next_step(), scheduled)

    def _may_measure_again(self) -> bool:
        """Stored timings may be those of a busy machine, so they alone never stop a command."""
        return not self._budget.has_made_progress and self._budget.seconds_left > 0

    def _next_step(self) -> int:
        """The smallest round that decodes something, and gives each run an item to measure."""
        runs = self._runs()
        pace = max(run.pace for run in runs)
        sizes = range(pace, pace * max(len(run.plan.prompts) for run in runs), pace)
        return pace * (1 + bisect_left(sizes, True, key=self.has_untried_items))

    def _largest_that_fits(self, scheduled: int) -> int:
        sizes = range(FIRST_ROUND + 1, scheduled + 1)
        return FIRST_ROUND + bisect_right(sizes, self._budget.seconds_left, key=self.seconds_needed)

    def _run_round(self, size: int) -> bool:
        """Returns whether there was anything to decode."""

        def is_last(runs: list[RunProgress]) -> bool:
            return all(run.items_in(size) == len(run.plan.prompts) for run in runs)

        # A panel's last round runs even with nothing to decode, as verdicts may be missing.
        panels = {
            key: runs
            for key, runs in self._unfinished.items()
            if is_last(runs) or any(run.missing(size) for run in runs)
        }
        runs = [run for panel in panels.values() for run in panel]
        has_work = any(run.missing(size) for run in runs)
        if has_work:
            self._announce(size)
        started: set[str] = set()

        def may_start(panel: str) -> bool:
            is_free = size == FIRST_ROUND or not any(run.missing(size) for run in panels[panel])
            if is_free or self._budget.seconds_left:
                started.add(panel)
            return panel in started

        began = self._budget.seconds_used
        decoded_before = self._decoding_seconds(runs)
        items = {run.plan.path: run.items_in(size) for run in runs}
        self.failures |= execute_all([run.plan for run in runs], self._workers, items, may_start)
        read_progress(runs)
        decoded = self._decoding_seconds(runs) - decoded_before
        if decoded > 0:
            self._budget.has_made_progress = True
            self._wall_share = (self._budget.seconds_used - began) / decoded
        for key in started:
            self._unfinished[key] = [r for r in panels[key] if r.plan.path not in self.failures]
            if is_last(self._unfinished[key]):
                del self._unfinished[key]
        return has_work

    def _announce(self, size: int) -> None:
        parts = [f"Decoding up to the first {size:,} items of every run."]
        if self.seconds_needed():
            parts.append(self.time_left_text())
        left = self._budget.seconds_left
        if math.isfinite(left):
            parts.append(f"The budget has {tqdm.format_interval(left)} left.")
        logger.info("%s", " ".join(parts))

    @staticmethod
    def _decoding_seconds(runs: list[RunProgress]) -> float:
        return sum(sum(run.seconds.values()) for run in runs)
