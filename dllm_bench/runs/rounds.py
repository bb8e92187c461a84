"""Does the scheduler's rounds on real runs, and prices them at this machine's measured speed."""

import logging
import math
from bisect import bisect_left
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import chain, takewhile
from pathlib import Path
from statistics import fmean

from tqdm import tqdm

from dllm_bench.errors import BenchError
from dllm_bench.metrics.claims.layout import DECODES_AN_ITEM, ItemKind
from dllm_bench.runs.budget import Budget
from dllm_bench.runs.decoding import prompt_hash
from dllm_bench.runs.execute import execute_round
from dllm_bench.runs.open_run import Share, default_trace_count
from dllm_bench.runs.plan import Planner
from dllm_bench.runs.run_plan import InTurn, RunPlan
from dllm_bench.runs.scheduler import Need, Run, Scheduler, Work, smallest_step
from dllm_bench.runs.turns import items_to_time_again
from dllm_bench.runs.workers import Workers
from dllm_bench.store.folder import SAMPLES, TIMINGS, TRACES, RunFolder

logger = logging.getLogger(__name__)


def merged(plan: RunPlan, other: RunPlan) -> RunPlan:
    """Two configs can come out as one run, whose plan must then serve both."""
    longer = max(plan, other, key=lambda each: len(each.prompts))
    other_baseline = plan.spec.other_baseline or other.spec.other_baseline
    if other_baseline is longer.spec.other_baseline:
        return longer
    return replace(longer, spec=replace(longer.spec, other_baseline=other_baseline))


class RunProgress:
    """What one run has stored, and how long its items took."""

    def __init__(self, plan: RunPlan, guessed_seconds: float) -> None:
        self.plan = plan
        self.guessed_seconds = guessed_seconds
        self.read()
        self._earlier_decodes = set(self._seconds)

    def read(self) -> None:
        folder = RunFolder(self.plan.path)
        samples = list(folder.lines(SAMPLES))
        decodes = chain(samples, folder.lines(TIMINGS))
        self._seconds = {(line["id"], line.get("timing_id")): line["seconds"] for line in decodes}
        self._sample_hashes = {line["id"]: line.get("prompt_hash") for line in samples}
        self._trace_hashes = {line["id"]: line.get("prompt_hash") for line in folder.lines(TRACES)}
        self._mean_seconds: float | None = None

    def holds(self, plan: RunPlan, kind: ItemKind) -> list[bool]:
        """For each item of `plan`, which may be longer than the run's own."""
        hashes = self._trace_hashes if kind is ItemKind.TRACED else self._sample_hashes
        return [p.id in hashes and hashes[p.id] == prompt_hash(p) for p in plan.prompts]

    @property
    def measured_seconds(self) -> float | None:
        """For an item. An earlier command may have had a busier machine, so this one's count."""
        if self._mean_seconds is None and self._seconds:
            recent = [self._seconds[key] for key in self._seconds.keys() - self._earlier_decodes]
            self._mean_seconds = fmean(recent or self._seconds.values())
        return self._mean_seconds

    @property
    def seconds_spent(self) -> float:
        untimed_decodes = DECODES_AN_ITEM[ItemKind.TRACED] * len(self._trace_hashes)
        return sum(self._seconds.values()) + untimed_decodes * (self.measured_seconds or 0)


class StoredWork(Work):
    """A run is known by its folder. An item that fails is tried once for each need."""

    def __init__(
        self,
        workers: Workers,
        budget: Budget,
        planner: Planner,
        seconds_to_finish: Callable[[], float],
        before_round: Callable[[], None] = lambda: None,
    ) -> None:
        """`seconds_to_finish` gives the wall time of all that the command has still to do."""
        self.failures: dict[Path, BenchError] = {}
        self.speed = 1.0  # the measured seconds for each guessed one
        self._seconds_to_finish = seconds_to_finish
        self._before_round = before_round
        self._workers = workers
        self._budget = budget
        self._planner = planner
        self._runs: dict[Run, RunProgress] = {}
        self._copies: dict[Run, int] = {}  # of its model, which decode at once
        self._longer_plans: dict[tuple[Run, int], RunPlan] = {}
        self._tried: dict[tuple[ItemKind, frozenset[Run]], int] = {}
        self._lacking: dict[Need, dict[Run, list[int]]] = {}
        self._used_models: set[object] = set()
        self._wall_seconds = 0.0  # of the rounds that show the cost of loading and grading
        self._decoding_seconds = 0.0

    @property
    def workers(self) -> int:
        return max(self._copies.values(), default=1)

    @property
    def has_made_progress(self) -> bool:
        return self._budget.has_made_progress

    @property
    def seconds_left(self) -> float:
        return self._budget.seconds_left

    def add(self, plans: Iterable[tuple[RunPlan, float]]) -> None:
        """Each plan comes with a guess at an item's seconds, which counts until it is measured."""
        added: dict[Path, RunProgress] = {}
        for plan, seconds in plans:
            known = added.get(plan.path) or self._runs.get(plan.path)
            if known:
                known.plan = merged(known.plan, plan)
            added[plan.path] = known or RunProgress(plan, seconds)
            self._copies[plan.path] = self._workers.shape(plan.loader).size
        self._runs.update(added.items())
        self._grade_stored(list(added.values()))
        self._note_changes(set(added))

    def missing(self, need: Need) -> dict[Run, int]:
        tried = self._tried.get((need.kind, need.runs), 0)
        if need.items <= tried:
            return {}
        counts = {
            run: bisect_left(places, need.items) - bisect_left(places, tried)
            for run, places in self._lacking_places(need).items()
        }
        return {run: count for run, count in counts.items() if count}

    def seconds_an_item(self, run: Run) -> float:
        progress = self._runs[run]
        seconds = progress.measured_seconds or self.speed * progress.guessed_seconds
        return self.overhead * seconds / self._copies[run]

    @property
    def overhead(self) -> float:
        """The wall time for each second that all workers decode. Loading and grading raise it."""
        return self._wall_seconds / self._decoding_seconds if self._decoding_seconds else 1.0

    def decode(self, needs: list[Need], purpose: str, is_optional: bool = True) -> None:
        needs = [need for need in needs if self.missing(need)]
        self._before_round()
        self._announce(purpose, needs)
        shares = [share for need in needs for share in self._shares_of(need)]
        runs = {share.plan.path for share in shares}
        has_started: dict[tuple[str, str], bool] = {}

        def may_start(plan: RunPlan) -> bool:
            """The runs of one model and task are compared, so all of them start, or none."""
            panel = plan.spec.names["model"], plan.spec.names["task"]
            return has_started.setdefault(panel, self._budget.seconds_left > 0 or not is_optional)

        began = self._budget.seconds_used
        spent = self._seconds_spent(runs)
        self.failures |= execute_round(shares, self._workers, may_start)
        for run in runs:
            self._runs[run].read()
        self._note_changes(set(runs))
        wall_seconds = self._budget.seconds_used - began
        self._note_time(shares, wall_seconds, self._seconds_spent(runs) - spent)
        if all(has_started.values()):
            for need in needs:
                key = (need.kind, need.runs)
                self._tried[key] = max(need.items, self._tried.get(key, 0))

    def time_left_text(self) -> str:
        needed = tqdm.format_interval(self._seconds_to_finish())
        return f"At the measured speed, all the remaining work would take about {needed}."

    def time_up_text(self, needs: list[Need]) -> str:
        """`needs` are those of the whole command."""
        next_step = self.seconds_for(smallest_step(self, needs)) if self.lacks(needs) else 0.0
        return f"{self._budget.time_up_text(next_step)} {self.time_left_text()}"

    def _plan_for(self, run: Run, items: int) -> RunPlan:
        """A claim may need more items than the run's table asks for."""
        plan = self._runs[run].plan
        settings = plan.spec.settings
        if items <= len(plan.prompts) or len(plan.prompts) != settings.limit:
            return plan
        if (run, items) not in self._longer_plans:
            spec = replace(plan.spec, settings=settings.model_copy(update={"limit": items}))
            self._longer_plans[run, items] = self._planner.plan(spec)
        return self._longer_plans[run, items]

    def _plans_for(self, need: Need) -> list[RunPlan]:
        runs = [run for run in self._runs if run in need.runs and run not in self.failures]
        if need.kind is ItemKind.SCORED:
            return [self._runs[run].plan for run in runs]
        plans = [self._plan_for(run, need.items) for run in runs]
        if need.kind is ItemKind.TRACED:
            return plans
        in_turn = (InTurn(frozenset(plan.path for plan in plans), stop=need.items),)
        return [replace(plan, in_turn=in_turn) for plan in plans]

    def _lacking_places(self, need: Need) -> dict[Run, list[int]]:
        """For each run, the places in its seeded order that lack an answer, a turn or a trace."""
        planned = min(len(self._runs[run].plan.prompts) for run in need.runs)
        whole = replace(need, items=max(need.items, planned))
        if whole not in self._lacking:
            self._lacking[whole] = self._read_lacking(self._plans_for(whole), need.kind)
        return self._lacking[whole]

    def _read_lacking(self, plans: list[RunPlan], kind: ItemKind) -> dict[Run, list[int]]:
        compared = [] if kind is ItemKind.TRACED else plans
        again = items_to_time_again(compared, {plan.path: plan.prompts for plan in plans})
        lacking: dict[Run, list[int]] = {}
        for plan in plans:
            held = self._runs[plan.path].holds(plan, kind)
            lacking[plan.path] = [
                place
                for place, prompt in enumerate(plan.prompts)
                if not held[place] or prompt.id in again[plan.path]
            ]
        return lacking

    def _shares_of(self, need: Need) -> list[Share]:
        traces = need.items if need.kind is ItemKind.TRACED else 0
        return [Share(plan, need.items, traces) for plan in self._plans_for(need)]

    def _grade_stored(self, runs: list[RunProgress]) -> None:
        """An earlier command may have been stopped before it graded, or had another grader."""
        shares = []
        for run in runs:
            stored = len(list(takewhile(bool, run.holds(run.plan, ItemKind.SCORED))))
            if stored:
                shares.append(Share(replace(run.plan, in_turn=(), stored_baseline=None), stored))
        if shares:
            self.failures |= execute_round(shares, self._workers)

    def _note_changes(self, runs: set[Run]) -> None:
        self._lacking = {
            need: places for need, places in self._lacking.items() if runs.isdisjoint(need.runs)
        }
        measured = [run for run in self._runs.values() if run.measured_seconds]
        if measured:
            guessed = sum(run.guessed_seconds for run in measured)
            self.speed = sum(run.measured_seconds or 0 for run in measured) / guessed

    def _seconds_spent(self, runs: Iterable[Run]) -> float:
        return sum(self._runs[run].seconds_spent / self._copies[run] for run in runs)

    def _note_time(self, shares: list[Share], wall_seconds: float, decoding_seconds: float) -> None:
        """A model's first round may download and compile it, which no later round does."""
        models = {share.plan.loader for share in shares}
        if decoding_seconds > 0:
            self._budget.has_made_progress = True
            if models <= self._used_models:
                self._wall_seconds += wall_seconds
                self._decoding_seconds += decoding_seconds
        self._used_models |= models

    def _announce(self, purpose: str, needs: list[Need]) -> None:
        most: dict[ItemKind, int] = {}
        for need in sorted(needs, key=lambda need: need.items):
            most[need.kind] = need.items
        sizes = ", ".join(f"{most[kind]:,} {kind}" for kind in ItemKind if kind in most)
        parts = [f"{purpose}: up to {sizes}."]
        if any(run.measured_seconds for run in self._runs.values()):
            parts.append(self.time_left_text())
        if math.isfinite(self._budget.seconds_left):
            parts.append(f"The budget has {tqdm.format_interval(self._budget.seconds_left)} left.")
        logger.info("%s", " ".join(parts))


def fill_breadth_first(
    plans: list[RunPlan], workers: Workers, budget: Budget
) -> tuple[dict[Path, BenchError], str | None]:
    """Returns the failures and, if the budget did not suffice, what to tell the user."""
    # The plans of a sweep say themselves which of them take turns, so they are one need.
    most_items = max(len(plan.prompts) for plan in plans)
    needs = [Need(ItemKind.SCORED, frozenset(plan.path for plan in plans), most_items)]
    for plan in plans:
        traces = min(default_trace_count(plan), len(plan.prompts))
        needs.append(Need(ItemKind.TRACED, frozenset({plan.path}), traces))
    planner = Planner(workers.loader)
    work: StoredWork = StoredWork(workers, budget, planner, lambda: work.seconds_for(needs))
    work.add((plan, 1.0) for plan in plans)
    Scheduler(work).fill(needs)
    return work.failures, work.time_up_text(needs) if work.lacks(needs) else None
