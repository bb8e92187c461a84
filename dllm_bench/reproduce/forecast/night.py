"""One simulated night.

The costs are those of `estimate.py`, for H100s that are never idle. Provisional routers are taken
to be as good as finished ones.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import product

from dllm_bench.metrics.claims.layout import Claim, ClaimTest, ItemKind
from dllm_bench.metrics.claims.rungs import RUNGS, ClaimStanding, TaskItems, claim_standing
from dllm_bench.metrics.contrasts import Contrast
from dllm_bench.metrics.definitions import MEASURES, measure_in_cell
from dllm_bench.metrics.scores import JUDGED
from dllm_bench.metrics.tables.grid import MEAN
from dllm_bench.reproduce.agenda import PaperAgenda, RunsOfCell
from dllm_bench.reproduce.cells import PlannedCell, PlannedTable
from dllm_bench.reproduce.claims import ClaimsReader
from dllm_bench.reproduce.estimate import (
    item_count,
    known_sizes,
    router_cost,
    run_key,
    seconds_an_item,
)
from dllm_bench.reproduce.forecast.drawn_items import DrawnTask, Truth
from dllm_bench.reproduce.forecast.stored import StoredCell
from dllm_bench.reproduce.forecast.work import EstimatedRouters, EstimatedWork
from dllm_bench.reproduce.papers import ReproduceOptions
from dllm_bench.runs.scheduler import Need, Run, Scheduler

# The share of answers on which two decoders differ.
DIFFERING = 0.12
DIFFERING_BY_TASK = {"math500": 0.18}
MULTIPLE_CHOICE = ("mmlu", "arc_challenge", "hellaswag", "truthfulqa", "winogrande", "piqa", "gpqa")
DIFFERING_BY_TASK |= dict.fromkeys(MULTIPLE_CHOICE, 0.05)
DIFFERING_WHEN_SAMPLED = 0.1  # for each seed, on a uniform-state model
DIFFERING_IN_ABLATIONS = 0.15
DIFFERING_STORIES = 0.45

ContrastOn = Callable[[int], Contrast | None]  # on the first so many items


def differing_share(table: PlannedTable, planned: PlannedCell) -> float:
    spec = planned.speed[0]
    if planned.cell.score in JUDGED:
        return DIFFERING_STORIES
    if spec.model.kind == "uniform":
        return DIFFERING_WHEN_SAMPLED
    if not table.is_main:
        return DIFFERING_IN_ABLATIONS
    return DIFFERING_BY_TASK.get(spec.names["task"], DIFFERING)


def published_figures(table: PlannedTable, planned: PlannedCell) -> dict[str, float]:
    """A paper's mean over tasks stands for each of them."""
    cell = planned.cell
    figures = table.table.published_for(cell.model, MEAN, cell.method)
    if cell.method == cell.baseline and planned.speed[0].model.kind == "masked":
        figures = {"passes": planned.speed[0].settings.gen_length} | figures
    return figures | table.table.stated.get(cell.method, {}) | cell.published


class NightPlan:
    """All that the trials of a forecast have in common."""

    def __init__(
        self,
        tables: list[PlannedTable],
        options: ReproduceOptions,
        stored: dict[PlannedCell, StoredCell],
    ) -> None:
        self.tables = tables
        self.stored = stored
        self.papers = [ClaimsReader(paper, options).read() for paper in options.papers]
        self.added = options.added
        self.runs: dict[PlannedCell, RunsOfCell] = {}
        self.seconds: dict[Run, float] = {}  # for an item
        self.truths: dict[PlannedCell, Truth] = {}
        self.recipe_seconds: dict[str, float] = {}  # by the key of a model's routers
        self.routers_of: dict[PlannedCell, str] = {}
        self._tables = {table.name: table for table in tables}
        self._cells = {(t.name, *each.cell.key): each for t in tables for each in t.cells}
        sizes = known_sizes()
        for table in sorted(tables, key=lambda table: not table.is_main):
            for planned in table.cells:
                self._add(table, planned, item_count(planned, planned.accuracy[0], sizes))
                if planned.needs_routers:
                    cost = router_cost(planned, options)
                    self.recipe_seconds[cost.key] = cost.seconds_an_item
                    self.routers_of[planned] = cost.key

    def _add(self, table: PlannedTable, planned: PlannedCell, items: int) -> None:
        *accuracy, speed = keys = [run_key(spec) for spec in planned.specs]
        for key, spec in zip(keys, planned.specs, strict=True):
            self.seconds.setdefault(key, seconds_an_item(planned, spec))
        self.runs[planned] = RunsOfCell(frozenset(accuracy), speed, items)
        self.truths[planned] = Truth(" ".join(planned.cell.key), published_figures(table, planned))

    def stored_needs(self) -> Iterator[Need]:
        """The rows of a model and task are taken to have had turns on the items that they share."""
        for planned, stored in self.stored.items():
            runs = self.runs[planned]
            yield Need(ItemKind.SCORED, runs.accuracy, stored.scored)
            yield Need(ItemKind.TRACED, frozenset({runs.speed}), stored.traced)
            in_turn = frozenset(
                self.runs[other].speed
                for other, its in self.stored.items()
                if other.cell.key[:2] == planned.cell.key[:2] and its.timed >= stored.timed
            )
            yield Need(ItemKind.TIMED, in_turn, stored.timed)

    def stored_share(self, routers: str) -> float:
        cells = [cell for cell in self.stored if self.routers_of.get(cell) == routers]
        return max((self.stored[cell].routers_share for cell in cells), default=0.0)

    def runs_with(self, routers: str | None) -> dict[PlannedCell, RunsOfCell]:
        """With None, the cells that need no routers."""
        return {c: runs for c, runs in self.runs.items() if self.routers_of.get(c) == routers}

    def cells_of(self, test: ClaimTest, model: str, task: str) -> list[PlannedCell]:
        """The method, the one that it is set against if any, and last the baseline; or none."""
        table = self._tables.get(test.table)
        baseline = table.cells[0].cell.baseline if table else None
        methods = [method for method in (test.method, test.against, baseline) if method]
        keys = [(test.table, model, task, method) for method in methods]
        return [self._cells[key] for key in keys] if all(k in self._cells for k in keys) else []

    def table_of(self, test: ClaimTest) -> PlannedTable:
        return self._tables[test.table]

    def has_figures_for(self, claim: Claim) -> bool:
        """Without them, its items would be drawn as if the methods were all alike."""
        for test in claim.tests:
            for model, task in product(test.models, test.tasks):
                cells = self.cells_of(test, model, task)
                rows = [cell for cell in cells if cell.cell.method != cell.cell.baseline]
                if not all(self.truths[row].knows(MEASURES[test.metric]) for row in rows):
                    return False
        return True


class Night:
    """One trial. It has run once it is made."""

    def __init__(self, plan: NightPlan, hours: float | None, gpus: int, seed: int) -> None:
        self._plan = plan
        self._seed = seed
        self._drawn: dict[tuple[int, str, str], ContrastOn] = {}
        self.work = EstimatedWork(plan.seconds, math.inf if hours is None else hours, gpus)
        self._agenda = PaperAgenda(
            plan.tables,
            plan.papers,
            plan.added,
            standing=lambda paper, claim: self.standing(claim),
            stamp=lambda run: self.work.decodes[run],
        )
        for need in plan.stored_needs():
            self.work.store(need)
        self._agenda.add(plan.runs_with(routers=None))
        self.routers: dict[str, EstimatedRouters] = {}
        for key, seconds in plan.recipe_seconds.items():
            share = plan.stored_share(key)
            on_fitted = partial(self._start_routed_cells, key)
            self.routers[key] = EstimatedRouters(self.work, seconds, on_fitted, share, share)
            if share:
                self._agenda.add(plan.runs_with(key))
        unfinished = [routers for routers in self.routers.values() if routers.share < 1]
        Scheduler(self.work).reproduce(self._agenda, unfinished)

    def standing(self, claim: Claim) -> ClaimStanding:
        return claim_standing(claim, self._task_items)

    def items_in(self, planned: PlannedCell, kind: ItemKind) -> int:
        return self.work.stored(self._plan.runs[planned].of_kind(kind), kind)

    def _start_routed_cells(self, routers: str) -> None:
        cells = self._plan.runs_with(routers)
        self.work.forget({run for runs in cells.values() for run in (*runs.accuracy, runs.speed)})
        self._agenda.add(cells)

    def _task_items(self, test: ClaimTest, model: str, task: str) -> TaskItems:
        plan = self._plan
        cells = plan.cells_of(test, model, task)
        if not cells:
            return TaskItems(RUNGS[test.kind][-1])
        methods = test.methods(cells[-1].cell.method)
        compared = [cell for cell in cells if cell.cell.method in methods]
        runs = frozenset(run for cell in compared for run in plan.runs[cell].of_kind(test.kind))
        routers = [self.routers[plan.routers_of[c]] for c in compared if c in plan.routers_of]
        key = (id(test), model, task)
        if key not in self._drawn:
            self._drawn[key] = self._draw(test, cells)
        return TaskItems(
            size=plan.runs[cells[0]].items,
            stored=self.work.stored(runs, test.kind),
            contrast=self._drawn[key],
            data_set=cells[0].speed[0].names["task"],
            is_provisional=any(each.fitted_share < 1 for each in routers),
        )

    def _draw(self, test: ClaimTest, cells: list[PlannedCell]) -> ContrastOn:
        plan = self._plan
        table = plan.table_of(test)
        *rows, baseline = cells
        task = DrawnTask(
            f"{self._seed} {plan.truths[baseline].name}",
            plan.truths[baseline],
            items=min(plan.runs[baseline].items, RUNGS[test.kind][-1]),
            seeds=len(baseline.accuracy),
            differing=differing_share(table, baseline),
        )
        measure = measure_in_cell(test.metric, baseline.cell.score, table.table.denoising_only)
        return cache(task.counts(measure, [plan.truths[row] for row in rows]).contrast_on)
