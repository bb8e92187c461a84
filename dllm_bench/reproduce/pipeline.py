"""`reproduce`: check, calibrate, let the scheduler decode and train, and report."""

import logging
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import cast

from tabulate import tabulate

from dllm_bench.errors import BenchError
from dllm_bench.metrics.claims.evidence import EvidenceReader
from dllm_bench.metrics.claims.layout import DECODES_AN_ITEM, CellCost, ItemKind
from dllm_bench.report.summary import readable_runs
from dllm_bench.report.tracking import track_tables
from dllm_bench.report.writing import Report, write_report
from dllm_bench.reproduce.agenda import PaperAgenda, RunsOfCell
from dllm_bench.reproduce.calibration import calibrate, calibrations
from dllm_bench.reproduce.cells import PlannedCell, PlannedTable
from dllm_bench.reproduce.claims import ClaimsReader, claims_text, save_claims
from dllm_bench.reproduce.estimate import router_cost, seconds_an_item
from dllm_bench.reproduce.papers import ReproduceOptions
from dllm_bench.reproduce.preflight import Preflight
from dllm_bench.reproduce.printing import results_text
from dllm_bench.reproduce.routers import Training
from dllm_bench.reproduce.sharing import SharedRuns
from dllm_bench.runs.budget import MARGIN, REPORT_SECONDS, Budget
from dllm_bench.runs.plan import Planner
from dllm_bench.runs.rounds import StoredWork
from dllm_bench.runs.scheduler import Need, Run, Scheduler
from dllm_bench.runs.workers import Workers
from dllm_bench.store.folder import MANIFEST

logger = logging.getLogger(__name__)
SECONDS_BETWEEN_REPORTS = 1800
REPORT_SECONDS_A_CELL = 1  # a guess, until a report has been timed


def stored_sizes(run: Run) -> Hashable:
    """They change with every answer, timing, trace and verdict."""
    return tuple(file.stat().st_size for file in sorted(cast(Path, run).glob("*.jsonl")))


class ScheduledTraining:
    """One model's training, as the scheduler sees it. A failure costs only its cells."""

    def __init__(
        self,
        training: Training,
        workers: Workers,
        budget: Budget,
        recipe_seconds: Callable[[], float],
        on_fitted: Callable[[list[PlannedCell]], None],
    ) -> None:
        """`recipe_seconds` estimates the whole recipe, on one of these workers."""
        self.training = training
        self._workers = workers
        self._budget = budget
        self._recipe_seconds = recipe_seconds
        self._on_fitted = on_fitted
        self._has_failed = False

    @property
    def share(self) -> float:
        return self.training.share

    @property
    def fitted_share(self) -> float:
        return self.training.fitted_share

    @property
    def is_fitting(self) -> bool:
        return not self._has_failed and self.training.is_fitting

    @property
    def is_unfinished(self) -> bool:
        return not (self._has_failed or self.training.is_done)

    def worker_seconds(self) -> float:
        return self.training.seconds_left(self._recipe_seconds()) if self.is_unfinished else 0.0

    def seconds_needed(self) -> float:
        return self.worker_seconds() / self._workers.shape(self.training.recipe.loader).size

    def advance(self, seconds: float, fit: bool) -> None:
        try:
            self.training.advance(self._workers, seconds, fit)
            self._budget.has_made_progress = True
        except BenchError as error:
            self._fail(error)

    def collect(self) -> None:
        if self._has_failed:
            return
        try:
            self.training.collect()
            self._on_fitted(self.training.cells)
        except BenchError as error:
            self._fail(error)

    def _fail(self, error: BenchError) -> None:
        self._has_failed = True
        cells = self.training.cells
        logger.error("The routers of %s failed: %s", cells[0].cell.model, error)
        for cell in cells:
            cell.note(failure=f"Its routers were not trained. {error}")


class Pipeline:
    def __init__(
        self,
        options: ReproduceOptions,
        tables: list[PlannedTable],
        workers: Workers,
        budget: Budget,
    ) -> None:
        self._options = options
        self._tables = tables
        self._cells = [cell for table in tables for cell in table.cells]
        self._workers = workers
        self._budget = budget
        self._planner = Planner(workers.loader)
        self._folder = options.folder
        self._calibrations = calibrations(options)
        self._shared = SharedRuns(self._folder, self._planner)
        self._routers: list[ScheduledTraining] = []
        self._paths: dict[PlannedCell, list[Path]] = {}
        self._work = StoredWork(
            workers, budget, self._planner, self._seconds_to_finish, self._report_if_due
        )
        self._reported_at = 0.0

    def check(self, is_dry_run: bool) -> bool:
        """Returns whether every cell can run. If none can, that is an error."""
        preflight = Preflight(self._options, self._tables, self._workers, self._planner)
        can_run = preflight.run(is_dry_run)
        rows = [(finding.subject, finding.state, finding.text) for finding in preflight.findings]
        print(f"Checks\n{tabulate(rows)}\n", flush=True)
        failed = [finding for finding in preflight.findings if finding.state == "FAILED"]
        if not can_run:
            cause = preflight.decisive_failure
            assert cause
            raise BenchError(f"Nothing was run. {cause.subject.capitalize()}: {cause.text}")
        skipped = sum(not cell.can_run for cell in self._cells)
        if skipped:
            logger.warning("The failed checks cost %d cells. All the others will run.", skipped)
        self._routers = [self._scheduled(t) for t in preflight.trainings if not t.is_done]
        return not failed

    def run(self) -> int:
        self._budget.keep_back(REPORT_SECONDS + REPORT_SECONDS_A_CELL * len(self._cells))
        for paper, calibration in self._calibrations.items():
            tables = [table for table in self._tables if table.paper == paper]
            calibrate(calibration, tables, self._options, self._planner, self._workers)
        trainings = [routers.training for routers in self._routers]
        waiting = {cell for each in trainings if not each.has_routers for cell in each.cells}
        self._plan([cell for cell in self._cells if cell not in waiting])
        Scheduler(self._work).reproduce(self._agenda, self._routers)
        failures = self._work.failures | self._workers.judge.finish(self._budget.seconds_left)
        for cell, paths in self._paths.items():
            for path in failures.keys() & paths:
                cell.note(failure=str(failures[path]))
        return self._conclude(self._report(), self._time_up_text())

    @cached_property
    def _agenda(self) -> PaperAgenda:
        return PaperAgenda(
            self._tables,
            [ClaimsReader(paper, self._options).read() for paper in self._options.papers],
            self._options.added,
            standing=lambda paper, claim: EvidenceReader(self._folder, paper).standing(claim),
            stamp=stored_sizes,
        )

    def _scheduled(self, training: Training) -> ScheduledTraining:
        on_an_h100 = router_cost(training.cells[0], self._options).seconds_an_item

        def on_this_machine() -> float:
            return self._work.speed * on_an_h100

        return ScheduledTraining(training, self._workers, self._budget, on_this_machine, self._plan)

    def _plan(self, cells: list[PlannedCell]) -> None:
        runs = {}
        guessed = []
        for cell in (cell for cell in cells if cell.can_run):
            plans = [self._shared.share(self._planner.plan(spec)) for spec in cell.specs]
            guessed += [(plan, seconds_an_item(cell, plan.spec)) for plan in plans]
            self._paths[cell] = [plan.path for plan in plans]
            *accuracy, speed = self._paths[cell]
            runs[cell] = RunsOfCell(frozenset(accuracy), speed, len(plans[0].prompts))
            names = [path.relative_to(self._folder).as_posix() for path in self._paths[cell]]
            cell.note(accuracy_runs=names[:-1], speed_runs=names[-1:])
        self._save()
        self._work.add(guessed)
        self._agenda.add(runs)

    def _whole_tables(self) -> list[Need]:
        return [need for table in self._agenda.tables() for need in table]

    def _cost_of(self, table: PlannedTable, cell: PlannedCell) -> CellCost:
        """By the estimate, at this machine's measured speed."""
        scored = self._work.speed * sum(seconds_an_item(cell, spec) for spec in cell.accuracy)
        timed = self._work.speed * seconds_an_item(cell, cell.speed[0])
        traced = DECODES_AN_ITEM[ItemKind.TRACED] * timed
        training = [each for each in self._routers if cell in each.training.cells]
        return CellCost(
            cell=(table.name, *cell.cell.key),
            items=len(self._planner.selection(cell.accuracy[0]).items),
            seconds={ItemKind.SCORED: scored, ItemKind.TIMED: timed, ItemKind.TRACED: traced},
            training_seconds=sum(each.worker_seconds() for each in training),
        )

    def _seconds_to_finish(self) -> float:
        """Of the tables that were asked for. A cell starts afresh with its finished routers."""
        unfinished = [each for each in self._routers if each.is_unfinished]
        routed = {cell for each in unfinished for cell in each.training.cells}
        worker_seconds = 0.0
        for table in (table for table in self._tables if not table.is_for_claims):
            for cell in routed.intersection(table.cells):
                cost = self._cost_of(table, cell)
                worker_seconds += cost.items * cost.seconds[ItemKind.SCORED]
                timed = min(cost.items, cell.cell.speed_limit or cost.items)
                worker_seconds += timed * cost.seconds[ItemKind.TIMED]
        replaced = {path for cell in routed for path in self._paths.get(cell, [])}
        needs = [replace(need, runs=need.runs - replaced) for need in self._whole_tables()]
        seconds = self._work.seconds_for(need for need in needs if need.runs)
        seconds += sum(each.seconds_needed() for each in unfinished)
        return seconds + worker_seconds / self._work.workers

    def _time_up_text(self) -> str | None:
        """None unless the budget has left work undone."""
        if self._options.command.hours is None:
            return None
        rungs = [need for each in self._agenda.open_comparisons() for need in each.next_rung]
        needs = self._whole_tables() + rungs
        if self._work.lacks(needs) or any(each.is_unfinished for each in self._routers):
            return self._work.time_up_text(needs)
        return None

    def _save(self) -> None:
        for table in self._tables:
            table.save(self._folder)
        costs = [self._cost_of(t, cell) for t in self._tables for cell in t.cells if cell.can_run]
        save_claims(self._options, costs)

    def _report_if_due(self) -> None:
        """Tables are there to read during a long night, but the GPUs wait while they are made."""
        if self._budget.seconds_used - self._reported_at > SECONDS_BETWEEN_REPORTS:
            self._report()
            self._budget.keep_back(MARGIN * (self._budget.seconds_used - self._reported_at))

    def _report(self) -> Report | None:
        self._reported_at = self._budget.seconds_used
        self._save()
        if not any(self._folder.rglob(MANIFEST)):
            return None
        return write_report(self._folder, readable_runs(self._folder)[0])

    def _count_failed(self, table: PlannedTable, report: Report | None, is_cut_short: bool) -> int:
        fine = {"complete", "ungraded"}
        if is_cut_short or table.is_for_claims:
            fine |= {"incomplete", "not run"}
        rows = report.results[table.name].rows if report else []
        good = {row.cell.key for row in rows if row.status in fine}
        return sum(not each.can_run or each.cell.key not in good for each in table.cells)

    def _conclude(self, report: Report | None, time_up: str | None) -> int:
        if report:
            asked = [table for table in self._tables if not table.is_for_claims]
            texts = [claims_text(report, self._options)]
            texts += [results_text(report.results[table.name]) for table in asked]
            print("\n\n".join(text.rstrip() for text in texts if text), flush=True)
            names = [table.name for table in self._tables]
            track_tables(self._folder, report, names, self._options.command.wandb)
            logger.info("Open %s", self._folder / "report.html")
        failed = sum(self._count_failed(table, report, bool(time_up)) for table in self._tables)
        if failed:
            logger.error(
                "%d cells failed or are incomplete. The same command retries them.", failed
            )
        if time_up:
            logger.info("%s", time_up)
        return int(bool(failed))
