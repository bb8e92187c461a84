"""`reproduce`: check, calibrate, train routers, decode breadth first, and report."""

import logging
import math
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from tabulate import tabulate

from dllm_bench.errors import BenchError
from dllm_bench.report.summary import readable_runs
from dllm_bench.report.tracking import track_tables
from dllm_bench.report.writing import Report, write_report
from dllm_bench.reproduce.calibration import calibrate, calibrations
from dllm_bench.reproduce.cells import PlannedCell, PlannedTable
from dllm_bench.reproduce.claims import claims_text, save_claims
from dllm_bench.reproduce.papers import ReproduceOptions
from dllm_bench.reproduce.preflight import Preflight
from dllm_bench.reproduce.printing import results_text
from dllm_bench.reproduce.routers import Training
from dllm_bench.reproduce.sharing import SharedRuns
from dllm_bench.router_training.training import train_routers
from dllm_bench.runs.budget import Budget, OutOfTime
from dllm_bench.runs.plan import Planner
from dllm_bench.runs.rounds import Rounds
from dllm_bench.runs.run_plan import InTurn, RunPlan
from dllm_bench.runs.workers import Workers
from dllm_bench.store.folder import MANIFEST

logger = logging.getLogger(__name__)
# Training routers takes hours, so under a budget the other cells get some items first. Those that
# are compared with a routed cell get few, because they should be timed in turn with it.
ITEMS_BEFORE_TRAINING = 256
ITEMS_BESIDE_ROUTED_CELLS = 16
SECONDS_BETWEEN_REPORTS = 1800
SECONDS_A_TRAINING_STEP = 300  # a guess: loading the model, and a chunk of examples or an epoch


def last_written(folder: Path) -> float:
    """When a file below it last changed. Hidden files are locks, and hold no work."""
    files = (file for file in folder.rglob("[!.]*") if file.is_file())
    return max((file.stat().st_mtime for file in files), default=0.0)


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
        self._workers = workers
        self._budget = budget
        self._planner = Planner(workers.loader)
        self._folder = options.folder
        self._calibrations = calibrations(options)
        self._shared = SharedRuns(self._folder, self._planner)
        self._trainings: list[Training] = []
        self._plans: dict[PlannedCell, list[RunPlan]] = {}
        self._reported_at = 0.0
        self._next_step_seconds = 0.0  # of the work that the budget has put off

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
        skipped = sum(not cell.can_run for table in self._tables for cell in table.cells)
        if skipped:
            logger.warning("The failed checks cost %d cells. All the others will run.", skipped)
        self._trainings = [training for training in preflight.trainings if not training.is_done]
        return not failed

    def run(self) -> int:
        for paper, calibration in self._calibrations.items():
            tables = [table for table in self._tables if table.paper == paper]
            calibrate(calibration, tables, self._options, self._planner, self._workers)
        main = [cell for table in self._tables if table.is_main for cell in table.cells]
        others = [cell for table in self._tables if not table.is_main for cell in table.cells]
        untrained = {cell for training in self._trainings for cell in training.cells}
        self._plan([cell for cell in main + others if cell not in untrained])
        time_up = None
        try:
            self._complete(main or others)
            if main and others:
                last = self._timed_again_by(others, main) + others
                if not self._budget.seconds_left and self._has_work(last):
                    raise OutOfTime
                self._complete(last)
        except OutOfTime:
            time_up = self._budget.time_up_text(self._next_step_seconds)
        self._note_failures(self._workers.judge.finish(self._budget.seconds_left))
        return self._conclude(self._report(), time_up)

    def _timed_again_by(
        self, ablations: list[PlannedCell], main: list[PlannedCell]
    ) -> list[PlannedCell]:
        """The main cells on each model and task where an ablation shares a run.

        The shared runs are timed again with the ablation. If the rows beside them were not, one
        column of TPS would mix the machine's speeds at two different hours.
        """

        def paths(cell: PlannedCell) -> set[Path]:
            return {plan.path for plan in self._plans.get(cell, [])}

        in_ablations = {path for cell in ablations for path in paths(cell)}
        models_and_tasks = {cell.cell.key[:2] for cell in main if paths(cell) & in_ablations}
        return [cell for cell in main if cell.cell.key[:2] in models_and_tasks]

    def _has_work(self, cells: list[PlannedCell]) -> bool:
        rounds = Rounds(self._plans_in_turn(cells), self._workers, self._budget)
        return bool(self._trainings) or rounds.has_untried_items()

    def _complete(self, cells: list[PlannedCell]) -> None:
        trainings = [t for t in self._trainings if not set(t.cells).isdisjoint(cells)]
        if trainings and self._options.command.hours:
            routed = {cell.cell.key[:2] for training in trainings for cell in training.cells}
            self._decode(cells, ITEMS_BESIDE_ROUTED_CELLS)
            self._decode([c for c in cells if c.cell.key[:2] not in routed], ITEMS_BEFORE_TRAINING)
        for training in trainings:
            self._train(training)
            self._trainings.remove(training)
        rounds = self._decode(cells)
        if not rounds.is_finished:
            logger.info("%s", rounds.time_left_text())
            self._next_step_seconds = rounds.seconds_for_next_step()
            raise OutOfTime

    def _plan(self, cells: list[PlannedCell]) -> None:
        for cell in (cell for cell in cells if cell.can_run):
            plans = [self._shared.share(self._planner.plan(spec)) for spec in cell.specs]
            paths = [plan.path.relative_to(self._folder).as_posix() for plan in plans]
            seeds = len(cell.accuracy)
            self._plans[cell] = plans
            cell.note(accuracy_runs=paths[:seeds], speed_runs=paths[seeds:])
        self._save()

    def _train(self, training: Training) -> None:
        written = last_written(training.recipe.folder)
        try:
            train_routers([training.recipe], self._workers, self._budget)
            self._budget.has_made_progress = True
            self._plan(training.cells)
        except OutOfTime:
            if last_written(training.recipe.folder) > written:
                self._budget.has_made_progress = True
            self._next_step_seconds = SECONDS_A_TRAINING_STEP
            raise
        except BenchError as error:
            logger.error("The routers of %s failed: %s", training.cells[0].cell.model, error)
            for cell in training.cells:
                cell.note(failure=f"Its routers were not trained. {error}")

    def _decode(self, cells: list[PlannedCell], largest: float = math.inf) -> Rounds:
        rounds = Rounds(self._plans_in_turn(cells), self._workers, self._budget)
        for _ in rounds.run(largest):
            # Tables are there to read during a long night, but the GPUs wait while they are made.
            is_due = self._budget.seconds_used - self._reported_at > SECONDS_BETWEEN_REPORTS
            if is_due and not rounds.is_finished:
                self._report()
        self._note_failures(rounds.failures)
        return rounds

    def _note_failures(self, failures: dict[Path, BenchError]) -> None:
        for cell, plans in self._plans.items():
            for plan in plans:
                if plan.path in failures:
                    cell.note(failure=str(failures[plan.path]))

    def _plans_in_turn(self, cells: list[PlannedCell]) -> list[RunPlan]:
        """A run that two tables share is timed in turn with the rows of both."""
        plans = {cell: self._plans.get(cell, []) for cell in cells if cell.can_run}
        compared: defaultdict[Path, set[Path]] = defaultdict(set)
        for table in self._tables:
            for cell in plans.keys() & table.cells:
                rivals = [cell, *table.compared_with(cell, self._options.added)]
                paths = {plan.path for rival in rivals for plan in plans.get(rival, [])}
                for plan in plans[cell]:
                    compared[plan.path] |= paths
        return [
            replace(plan, in_turn=InTurn(frozenset(compared[plan.path])))
            for cell_plans in plans.values()
            for plan in cell_plans
        ]

    def _save(self) -> None:
        for table in self._tables:
            table.save(self._folder)
        save_claims(self._options)

    def _report(self) -> Report | None:
        self._save()
        self._reported_at = self._budget.seconds_used
        if not any(self._folder.rglob(MANIFEST)):
            return None
        return write_report(self._folder, readable_runs(self._folder)[0])

    def _conclude(self, report: Report | None, time_up: str | None) -> int:
        failed = 0
        # A cell that the budget cut short is no failure.
        fine = {"complete", "ungraded"} | ({"incomplete", "not run"} if time_up else set())
        for table in self._tables:
            rows = report.results[table.name].rows if report else []
            good = {row.cell.key for row in rows if row.status in fine}
            failed += sum(not c.can_run or c.cell.key not in good for c in table.cells)
            if report:
                print(results_text(report.results[table.name]), flush=True)
        if report:
            names = [table.name for table in self._tables]
            track_tables(self._folder, report, names, self._options.command.wandb)
            logger.info("Open %s", self._folder / "report.html")
        if failed:
            logger.error(
                "%d cells failed or are incomplete. The same command retries them.", failed
            )
        if time_up:
            logger.info("%s", time_up)
        claims = claims_text(report, self._options) if report else ""
        if claims:
            print(claims, flush=True)
        return int(bool(failed))
