"""Turns the papers' tables and claims into the needs that the scheduler orders."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product

from dllm_bench.metrics.claims.layout import CellKey, Claim, ClaimTest, ItemKind, PaperClaims
from dllm_bench.metrics.claims.rungs import ClaimStanding, Standing
from dllm_bench.metrics.decisions import UNDECIDED
from dllm_bench.reproduce.cells import PlannedCell, PlannedTable
from dllm_bench.runs.scheduler import Need, OpenComparison, Run


@dataclass(frozen=True)
class RunsOfCell:
    accuracy: frozenset[Run]  # one for each seed
    speed: Run
    items: int  # that its task has, within the user's `limit`

    def of_kind(self, kind: ItemKind) -> frozenset[Run]:
        return self.accuracy if kind is ItemKind.SCORED else frozenset({self.speed})


@dataclass
class ClaimReading:
    """What was last read of a claim, which stands until one of its runs changes."""

    paper: str
    claim: Claim
    stamps: list[Hashable] | None = None
    is_decided: bool = False
    comparisons: tuple[OpenComparison, ...] = ()


class PaperAgenda:
    def __init__(
        self,
        tables: list[PlannedTable],
        papers: list[PaperClaims],
        added: list[str],
        standing: Callable[[str, Claim], ClaimStanding],
        stamp: Callable[[Run], Hashable],
    ) -> None:
        """`standing` reads a claim of a paper, and a run's `stamp` changes with what it stores."""
        self._tables = tables
        self._added = added
        self._standing = standing
        self._stamp = stamp
        self._readings = [ClaimReading(p.paper, claim) for p in papers for claim in p.claims]
        self._baselines = {table.name: table.cells[0].cell.baseline for table in tables}
        self._runs: dict[PlannedCell, RunsOfCell] = {}
        self._by_key: dict[CellKey, RunsOfCell] = {}
        self._needs: dict[str, list[Need]] = {table.name: [] for table in tables}

    def add(self, runs: dict[PlannedCell, RunsOfCell]) -> None:
        """Cells join when their routers are fitted, and get other runs if they are fitted again."""
        self._runs |= runs
        for table in self._tables:
            cells = [cell for cell in table.cells if cell in self._runs]
            self._by_key |= {(table.name, *cell.cell.key): self._runs[cell] for cell in cells}
            needs = (need for cell in cells for need in self._needs_of(table, cell))
            self._needs[table.name] = list(dict.fromkeys(needs))
        for reading in self._readings:
            reading.is_decided = False
            reading.stamps = None

    def tables(self) -> list[list[Need]]:
        asked = [table for table in self._tables if not table.is_for_claims]
        main = [table for table in asked if table.is_main]
        others = [table for table in asked if not table.is_main]
        return [self._needs_in(tables) for tables in (main, others) if tables]

    def claimed_cells(self) -> list[Need]:
        needs = self._needs_in(table for table in self._tables if table.is_for_claims)
        needs = [need for need in needs if need.kind is not ItemKind.TRACED]
        for test in (test for reading in self._readings for test in reading.claim.tests):
            for model, task in product(test.models, test.tasks):
                # A table shows a cell only once both of its runs have begun.
                for kind in dict.fromkeys([ItemKind.SCORED, ItemKind.TIMED, test.kind]):
                    limit = test.limit if kind is test.kind else None
                    needs += self._needs_for(test, model, task, kind, limit)
        return list(dict.fromkeys(needs))

    def open_comparisons(self) -> list[OpenComparison]:
        stamp = cache(self._stamp)
        for reading in self._readings:
            if reading.is_decided:
                continue
            stamps = [stamp(run) for run in self._runs_of_claim(reading.claim)]
            if stamps != reading.stamps:
                reading.stamps = stamps
                self._read(reading)
        return [comparison for reading in self._readings for comparison in reading.comparisons]

    def _needs_in(self, tables: Iterable[PlannedTable]) -> list[Need]:
        return [need for table in tables for need in self._needs[table.name]]

    def _needs_of(self, table: PlannedTable, cell: PlannedCell) -> list[Need]:
        runs = self._runs[cell]
        settings = cell.speed[0].settings
        timed = min(runs.items, settings.limit or runs.items)
        rivals = [each for each in table.compared_with(cell, self._added) if each in self._runs]
        in_turn = frozenset(self._runs[each].speed for each in [cell, *rivals])
        return [
            Need(ItemKind.SCORED, runs.accuracy, runs.items),
            Need(ItemKind.TIMED, in_turn, timed),
            Need(ItemKind.TRACED, frozenset({runs.speed}), min(timed, settings.trace_items or 0)),
        ]

    def _cells_of(self, test: ClaimTest, model: str, task: str) -> list[RunsOfCell]:
        """It is empty unless this command can run all the cells that the test compares there."""
        methods = test.methods(self._baselines.get(test.table))
        keys = [(test.table, model, task, method) for method in methods]
        if not all(key in self._by_key for key in keys):
            return []
        return [self._by_key[key] for key in keys]

    def _runs_of_claim(self, claim: Claim) -> Iterator[Run]:
        for test in claim.tests:
            for model, task in product(test.models, test.tasks):
                for cell in self._cells_of(test, model, task):
                    yield from cell.of_kind(test.kind)

    def _needs_for(
        self, test: ClaimTest, model: str, task: str, kind: ItemKind, limit: int | None
    ) -> list[Need]:
        cells = self._cells_of(test, model, task)
        if not cells:
            return []
        items = cells[0].items if limit is None else min(limit, cells[0].items)
        if kind is ItemKind.SCORED:
            return [Need(kind, cell.accuracy, items) for cell in cells]
        # A trace counts only beside its item's answer.
        needs = [Need(ItemKind.TIMED, frozenset(cell.speed for cell in cells), items)]
        if kind is ItemKind.TRACED:
            needs += [Need(kind, cell.of_kind(kind), items) for cell in cells]
        return needs

    def _rung(self, comparison: Standing, rung: int) -> list[Need]:
        """It is empty if a task is lacking, since a part of a mean decides nothing."""
        test = comparison.test
        by_task = [
            self._needs_for(test, comparison.model, task, test.kind, items)
            for task, items in comparison.items_at(rung).items()
        ]
        return [need for needs in by_task for need in needs] if all(by_task) else []

    def _read(self, reading: ClaimReading) -> None:
        standing = self._standing(reading.paper, reading.claim)
        reading.is_decided = standing.verdict != UNDECIDED
        rest = tuple(need for each in standing.open for need in self._likely_rung(each))
        comparisons = []
        for comparison in standing.open:
            next_rung = self._rung(comparison, comparison.next_rung or 0)
            # Speeds are mostly decided early, and scores mostly need all their items.
            is_scored = comparison.test.kind is ItemKind.SCORED
            priced_rung = self._rung(comparison, comparison.last_rung) if is_scored else next_rung
            is_unread = not comparison.reading.rung
            is_long_shot = standing.is_long_shot(comparison)
            comparisons.append(
                OpenComparison(next_rung, priced_rung, is_unread, is_long_shot, rest)
            )
        reading.comparisons = tuple(comparisons)

    def _likely_rung(self, comparison: Standing) -> list[Need]:
        """Before its first rung, too few items are known to say that it needs more."""
        rung = comparison.likely_rung if comparison.reading.rung else comparison.rungs[0]
        return self._rung(comparison, rung)
