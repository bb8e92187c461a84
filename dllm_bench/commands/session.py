"""The runs of one `dllm-bench run`: it executes them, and reports on them at the end."""

import logging
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from dllm_bench.config.overrides import key_of
from dllm_bench.config.point import SweepPoint
from dllm_bench.config.spec import CommandSettings, RunSpec
from dllm_bench.errors import BenchError, ConfigError
from dllm_bench.hashing import digest
from dllm_bench.runs.budget import Budget
from dllm_bench.store.folder import ERRORS, MANIFEST, SAMPLES, RunFolder

if TYPE_CHECKING:
    from dllm_bench.runs.plan import Planner
    from dllm_bench.runs.run_plan import RunPlan
    from dllm_bench.runs.workers import Workers

logger = logging.getLogger(__name__)


def log_first_error(run: RunFolder, ids: list[str]) -> None:
    """It is repeated at the end, where the tables do not hide it."""
    errors = run.read(ERRORS)
    if not errors:
        return
    samples = run.read(SAMPLES)
    failed = [id for id in ids if id in errors and id not in samples]
    if failed:
        logger.error("%s, item %s: %s", run.path.name, failed[0], errors[failed[0]]["error"])


class RunSession:
    """It keeps its workers between the trials of a search, so that a model is loaded once."""

    def __init__(self, overrides: list[str]) -> None:
        # The W&B group stays the same when the command resumes, or extends its limit.
        ignored = ("limit", "hours", "workers", "ray", "wandb", "hydra")
        heads = {text: key_of(text).replace("/", ".").partition(".")[0] for text in overrides}
        self._sweep_hash = digest(sorted(t for t in overrides if heads[t] not in ignored))[:6]
        self.settings = CommandSettings()
        self.stored: dict[Path, list[str]] = {}  # each run that did not fail, with its item ids
        self.failures: list[str] = []
        self._cleanup = ExitStack()
        self._workers: Workers | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def planner(self, settings: CommandSettings) -> "Planner":
        # Imported late, because a process that only submits jobs needs no torch.
        from dllm_bench.runs.plan import Planner
        from dllm_bench.runs.workers import Workers

        self.settings = settings
        self._workers = self._workers or self._cleanup.enter_context(Workers(settings))
        return Planner(self._workers.loader)

    def run(
        self, specs: list[RunSpec], settings: CommandSettings, compares_times: bool = True
    ) -> list[Path]:
        """Returns the runs' folders."""
        from dllm_bench.runs.plan import plan_runs
        from dllm_bench.runs.turns import in_turn_with_baselines

        planner = self.planner(settings)
        budget = Budget(settings.hours)
        plans = plan_runs(specs, planner)
        if compares_times:
            plans = in_turn_with_baselines(plans, planner)
        self.execute(plans, budget)
        return [plan.path for plan in plans]

    def execute(self, plans: list["RunPlan"], budget: Budget, is_last: bool = True) -> None:
        """The plans are those of `planner`. Unless this call `is_last`, a later one retries."""
        from dllm_bench.runs.execute import execute_all
        from dllm_bench.runs.rounds import fill_breadth_first

        assert self._workers
        if self.settings.hours is None:
            failures = execute_all(plans, self._workers)  # in one round, so each model loads once
        else:
            failures, time_up = fill_breadth_first(plans, self._workers, budget)
            if is_last:
                failures |= self._workers.judge.finish(budget.seconds_left)
            if is_last and time_up:
                logger.info("%s", time_up)
        if not is_last:
            return
        self.failures += map(str, failures.values())
        for plan in plans:
            if plan.path not in failures and (plan.path / MANIFEST).exists():
                self.stored[plan.path] = [prompt.id for prompt in plan.prompts]

    def trial(self, point: SweepPoint) -> float | list[float]:
        """Run one point of a search, and return its objective."""
        from dllm_bench.metrics.objectives import Objective

        spec = point.resolve()
        settings = point.command_settings()
        if settings.hours is not None:
            raise ConfigError(
                "A search needs whole runs, so it takes no hours=. Lower limit or "
                "hydra.sweeper.n_trials."
            )
        metric = settings.objective.metric
        columns = metric if isinstance(metric, list) else [metric]
        objective = Objective(columns, settings.objective.accuracy_tolerance)
        specs = [point.baseline_run(), spec] if objective.needs_baseline else [spec]
        paths = self.run(specs, settings, compares_times=objective.compares_times)
        if self.failures:
            raise BenchError(f"The search stopped, because a run failed: {self.failures[0]}")
        baseline = paths[0] if objective.needs_baseline else None
        values = objective.values(paths[-1], baseline, self.stored[paths[-1]])
        options = " ".join(f"{key}={value}" for key, value in spec.changed.items())
        logger.info("%s %s gives %s.", spec.label, options, ", ".join(f"{v:.4g}" for v in values))
        return values if isinstance(metric, list) else values[0]

    def report(self) -> int:
        """Print the table, log to W&B, and return the exit status."""
        self._cleanup.close()
        if not self.stored:
            return int(bool(self.failures))

        from dllm_bench.metrics.likeness import has_full_batch

        paths = list(self.stored)
        scaled = [path for path in paths if has_full_batch(RunFolder(path).manifest)]
        others = [path for path in paths if path not in scaled]
        return self.conclude(self._print_summary(others) + self._print_scaling(scaled))

    def _print_summary(self, paths: list[Path]) -> int:
        """Returns the number of items that failed."""
        from dllm_bench.report.summary import to_frame
        from dllm_bench.report.tables.terminal import render

        if not paths:
            return 0
        rows = self._rows(paths)
        print(render(to_frame(rows)), flush=True)
        for root in sorted({path.parent for path in paths}):
            logger.info(
                "Stored in %s; `dllm-bench report %s` makes tables and figures.", root, root
            )
        return sum(row["errors"] for row in rows)

    def _print_scaling(self, paths: list[Path]) -> int:
        """Returns the number of items that failed. A size that does not fit is no failure."""
        errors = 0
        for root in sorted({path.parent for path in paths}):
            from dllm_bench.report.summary import readable_runs
            from dllm_bench.report.tables.terminal import render_frontier
            from dllm_bench.report.writing import write_report

            for section in write_report(root, readable_runs(root)[0]).scaling:
                points = [p for p in section.scaling.points if p.runs[0].path in paths]
                if points:
                    print(render_frontier(section.table, section.findings), flush=True)
                errors += sum(point.data.errors for point in points if not point.is_too_large)
        return errors

    def conclude(self, errors: int) -> int:
        """Log to W&B, and return the exit status. `errors` counts the items that failed."""
        from dllm_bench.report.tracking import Tracked, track
        from dllm_bench.words import counted

        for root in sorted({path.parent for path in self.stored}):
            group = f"{root.resolve().name}-{self._sweep_hash}"
            runs = (Tracked(path, group) for path in self.stored if path.parent == root)
            track(root, runs, self.settings.wandb)
        if errors:
            logger.error(
                "%s failed. An item that the decoder failed counts as wrong, and any other has no "
                "score. The same command retries them.",
                counted(errors, "item"),
            )
            for path, ids in self.stored.items():
                log_first_error(RunFolder(path), ids)
        return int(bool(self.failures or errors))

    def _rows(self, paths: list[Path]) -> list[dict[str, Any]]:
        from dllm_bench.metrics.summary import summary_rows
        from dllm_bench.report.summary import readable_runs

        others = [run for root in {path.parent for path in paths} for run in readable_runs(root)[0]]
        return summary_rows([RunFolder(path) for path in paths], others, self.stored)
