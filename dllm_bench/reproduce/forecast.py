"""What a night should give: the scheduler and the verdicts, run on estimated costs and drawn items.

The costs are those of `estimate.py`, for H100s that are never idle. Nothing is stored at the start,
and provisional routers are taken to be as good as finished ones.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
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
from dllm_bench.reproduce.drawn_items import DrawnTask, Truth
from dllm_bench.reproduce.estimate import (
    item_count,
    known_sizes,
    router_cost,
    run_key,
    seconds_an_item,
)
from dllm_bench.reproduce.papers import ReproduceOptions
from dllm_bench.runs.scheduler import DECODES_AN_ITEM, Need, Run, Scheduler, Work

# The share of answers on which two decoders differ.
DIFFERING = 0.12
DIFFERING_BY_TASK = {"math500": 0.18}
MULTIPLE_CHOICE = ("mmlu", "arc_challenge", "hellaswag", "truthfulqa", "winogrande", "piqa", "gpqa")
DIFFERING_BY_TASK |= dict.fromkeys(MULTIPLE_CHOICE, 0.05)
DIFFERING_WHEN_SAMPLED = 0.1  # for each seed, on a uniform-state model
DIFFERING_IN_ABLATIONS = 0.15
DIFFERING_STORIES = 0.45
LEAST_TRAINING_SECONDS = 120.0  # for the fewest examples that give routers

ContrastOn = Callable[[int], Contrast | None]  # on the first so many items


class EstimatedWork(Work):
    """Counts the items that each run would have, and the time that they would take."""

    def __init__(self, seconds: dict[Run, float], hours: float, gpus: int) -> None:
        self.gpu_seconds = 0.0
        self.rounds = 0
        self.decodes: Counter[Run] = Counter()
        self.items: Counter[tuple[Run, ItemKind]] = Counter()
        self._seconds = seconds
        self._budget = 3600 * hours
        self._gpus = gpus
        self._turns: defaultdict[Run, dict[frozenset[Run], int]] = defaultdict(dict)

    @property
    def workers(self) -> int:
        return self._gpus

    @property
    def has_made_progress(self) -> bool:
        return self.rounds > 0

    @property
    def seconds_left(self) -> float:
        return max(0.0, self._budget - self.gpu_seconds / self._gpus)

    def stored(self, runs: frozenset[Run], kind: ItemKind) -> int:
        """Timed items count only if all these runs took turns on them."""
        if kind is not ItemKind.TIMED:
            return min(self.items[run, kind] for run in runs)
        turns = self._turns[next(iter(runs))]
        return max((items for timed, items in turns.items() if runs <= timed), default=0)

    def missing(self, need: Need) -> dict[Run, int]:
        stored = self.stored(need.runs, need.kind)
        return dict.fromkeys(need.runs, need.items - stored) if stored < need.items else {}

    def seconds_an_item(self, run: Run) -> float:
        return self._seconds[run] / self._gpus

    def decode(self, needs: list[Need], purpose: str, is_optional: bool = True) -> None:
        """An item that lacks a turn is paid for again, as on a real machine."""
        self.rounds += 1
        places = defaultdict(set)
        for need in needs:
            for run in need.runs:
                places[run, need.kind].update(range(self.stored(need.runs, need.kind), need.items))
        for (run, kind), decoded in places.items():
            decodes = len(decoded) * DECODES_AN_ITEM[kind]
            self.decodes[run] += decodes
            self.gpu_seconds += decodes * self._seconds[run]
        for need in needs:
            for run in need.runs:
                self.items[run, need.kind] = max(need.items, self.items[run, need.kind])
                if need.kind is ItemKind.TIMED:
                    turns = self._turns[run]
                    turns[need.runs] = max(need.items, turns.get(need.runs, 0))


@dataclass
class EstimatedRouters:
    work: EstimatedWork
    recipe_seconds: float  # on one GPU
    on_fitted: Callable[[], None]
    share: float = 0.0
    fitted_share: float = 0.0
    is_fitting: bool = False

    def seconds_needed(self) -> float:
        return (1 - self.share) * self.recipe_seconds / self.work.workers

    def advance(self, seconds: float, fit: bool) -> None:
        gpu_seconds = max(LEAST_TRAINING_SECONDS, seconds * self.work.workers)
        share = min(1.0, self.share + gpu_seconds / self.recipe_seconds)
        self.work.gpu_seconds += (share - self.share) * self.recipe_seconds
        self.share = share

    def collect(self) -> None:
        self.fitted_share = self.share
        self.on_fitted()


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

    def __init__(self, tables: list[PlannedTable], options: ReproduceOptions) -> None:
        self.tables = tables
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
        self.truths[planned] = Truth(speed, published_figures(table, planned))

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
        self.routers = {
            key: EstimatedRouters(self.work, seconds, partial(self._add_cells, key))
            for key, seconds in plan.recipe_seconds.items()
        }
        self._add_cells(routers=None)
        Scheduler(self.work).reproduce(self._agenda, list(self.routers.values()))

    def standing(self, claim: Claim) -> ClaimStanding:
        return claim_standing(claim, self._task_items)

    def items_in(self, planned: PlannedCell, kind: ItemKind) -> int:
        return self.work.stored(self._plan.runs[planned].of_kind(kind), kind)

    def _add_cells(self, routers: str | None) -> None:
        plan = self._plan
        self._agenda.add(
            {cell: runs for cell, runs in plan.runs.items() if plan.routers_of.get(cell) == routers}
        )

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
            f"{self._seed} {plan.truths[baseline].run} {baseline.cell.score}",
            plan.truths[baseline],
            items=min(plan.runs[baseline].items, RUNGS[test.kind][-1]),
            seeds=len(baseline.accuracy),
            differing=differing_share(table, baseline),
        )
        measure = measure_in_cell(test.metric, baseline.cell.score, table.table.denoising_only)
        return cache(task.counts(measure, [plan.truths[row] for row in rows]).contrast_on)
