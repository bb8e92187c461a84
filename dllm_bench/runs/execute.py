"""Executes a command's runs, a model at a time. A run that fails does not stop the others."""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any

from dllm_bench.config.spec import side_by_side
from dllm_bench.errors import BenchError, StorageError
from dllm_bench.hashing import digest
from dllm_bench.runs.grade import grade_answers
from dllm_bench.runs.group import RunGroup
from dllm_bench.runs.judging import judge_service
from dllm_bench.runs.open_run import OpenRun
from dllm_bench.runs.run_plan import RunPlan
from dllm_bench.runs.verdict_log import Grading, VerdictLog, write_grading_options
from dllm_bench.runs.work import Assignment
from dllm_bench.runs.workers import Workers
from dllm_bench.store.folder import VERDICTS, RunFolder
from dllm_bench.store.writer import storage_errors

logger = logging.getLogger(__name__)


def panel_of(plan: RunPlan) -> str:
    """A key that is equal for the runs of one model on one task, which are compared."""
    return digest(plan.spec.model.model_dump(), plan.spec.names["task"])


def distinct_plans(plans: list[RunPlan]) -> list[RunPlan]:
    """Two configs can come out as one run. The one that asks for more items stands for both."""
    by_path: dict[Path, RunPlan] = {}
    for plan in plans:
        if plan.path not in by_path or len(plan.prompts) >= len(by_path[plan.path].prompts):
            by_path[plan.path] = plan
    return list(by_path.values())


def manifest_if_graded(path: Path) -> dict[str, Any] | None:
    try:
        return RunFolder(path).manifest if (path / VERDICTS).exists() else None
    except StorageError:  # opening the run repairs it, or reports it
        return None


class Runner:
    """Opens runs, hands their items to the workers, and has each finished run graded."""

    def __init__(
        self,
        workers: Workers,
        cleanup: ExitStack,
        items: dict[Path, int],
        may_start: Callable[[str], bool],
    ) -> None:
        self.failures: dict[Path, BenchError] = {}
        self._workers = workers
        self._cleanup = cleanup
        self._items = items
        self._may_start = may_start
        self._grading_thread = ThreadPoolExecutor(1)
        self._is_stopping = Event()
        self._gradings: list[Future[None]] = []
        self._decoded: set[Path] = set()
        self._timed_groups: set[RunGroup] = set()  # those that are being decoded

    def run(self, plans: list[RunPlan]) -> None:
        for plan in plans:
            self._workers.judge.prepare(plan.spec.task)
        try:
            for loader in dict.fromkeys(plan.loader for plan in plans):
                self._run_on_one_model([plan for plan in plans if plan.loader is loader])
            for grading in self._gradings:
                grading.result()
        finally:
            self._is_stopping.set()
            self._grading_thread.shutdown(cancel_futures=True)

    def _run_on_one_model(self, plans: list[RunPlan]) -> None:
        pool = self._workers.pool_for(plans[0].loader)
        try:
            pool.run(plans[0].loader, self._assignments(plans, pool.is_remote))
        except BenchError as error:
            for plan in plans:
                if plan.path not in self._decoded:
                    self._fail(plan, error)

    def _assignments(self, plans: list[RunPlan], is_remote: bool) -> Iterator[Assignment]:
        for indices in side_by_side([plan.spec for plan in plans]):
            together = [plans[index] for index in indices]
            if not self._may_start(panel_of(together[0])):
                continue
            runs = [run for run in map(self._open, together) if run]
            if not runs:
                continue
            group = RunGroup(runs, is_minor=bool(self._items))
            self._cleanup.callback(group.close)
            if runs[0].plan.identity["timed"]:
                self._timed_groups.add(group)
            self._workers.judge.note_timing(bool(self._timed_groups))
            finish = partial(self._finish, group, is_remote)
            yield Assignment(group.work(), group, group.store, finish)

    def _open(self, plan: RunPlan) -> OpenRun | None:
        earlier = manifest_if_graded(plan.path)
        try:
            run = OpenRun(plan, self._items.get(plan.path))
            self._cleanup.callback(run.close)
            if earlier:  # run.json describes the verdicts in force, until new ones take their place
                with storage_errors(plan.path):
                    config = earlier["config"]["task"]
                    write_grading_options(run.writer, plan.spec.task, config, earlier["changed"])
        except BenchError as error:
            self._fail(plan, error)
            return None
        return run

    def _finish(self, group: RunGroup, is_remote: bool, error: BenchError | None) -> None:
        group.close()
        self._timed_groups.discard(group)
        for run in group.runs:
            self._decoded.add(run.plan.path)
            if error:
                self._fail(run.plan, error)
                run.close()
            elif is_remote and not judge_service(run.plan.spec.task):
                self._gradings.append(self._grading_thread.submit(self._grade, run))
            else:
                # When this process decodes, a grading thread would slow the next timed run down.
                self._grade(run)
        self._workers.judge.collect()

    def _grade(self, run: OpenRun) -> None:
        spec = run.plan.spec
        try:
            with storage_errors(run.plan.path):
                log = VerdictLog(run.writer, Grading(spec.task, spec.changed))
                if judge_service(spec.task):
                    self._workers.judge.submit(log, log.missing())
                else:
                    grade_answers(log, log.missing(), self._is_stopping)
        except BenchError as error:
            self._fail(run.plan, error)
        finally:
            run.close()

    def _fail(self, plan: RunPlan, error: BenchError) -> None:
        logger.error("%s stopped: %s", plan.spec.label, error)
        self.failures[plan.path] = error


def execute_all(
    plans: list[RunPlan],
    workers: Workers | None = None,
    items: dict[Path, int] | None = None,
    may_start: Callable[[str], bool] = lambda panel: True,
) -> dict[Path, BenchError]:
    """Returns the failures, by folder.

    In a round, `items` says how far each run is to get, and a judge's service is not waited for.
    The caller then ends its last round with `workers.judge.finish`.
    """
    with ExitStack() as cleanup:
        workers = workers or cleanup.enter_context(Workers())
        runner = Runner(workers, cleanup, items or {}, may_start)
        runner.run(distinct_plans(plans))
        if items is None:
            return workers.judge.finish() | runner.failures
        return runner.failures
