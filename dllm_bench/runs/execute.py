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
    """Equal for the runs that are compared with each other: those of one model on one task."""
    return digest(plan.spec.model.model_dump(), plan.spec.names["task"])


def distinct_plans(plans: list[RunPlan]) -> list[RunPlan]:
    """Two configs can come out as one run. The one that asks for more items stands for both."""
    by_path: dict[Path, RunPlan] = {}
    for plan in plans:
        by_path[plan.path] = max(plan, by_path.get(plan.path, plan), key=lambda p: len(p.prompts))
    return list(by_path.values())


def manifest_if_graded(path: Path) -> dict[str, Any] | None:
    try:
        return RunFolder(path).manifest if (path / VERDICTS).exists() else None
    except StorageError:  # opening the run repairs it, or reports it
        return None


class Runner:
    def __init__(
        self,
        workers: Workers,
        cleanup: ExitStack,
        items: dict[Path, int],
        may_start: Callable[[str], bool],
    ) -> None:
        self._items, self._may_start = items, may_start
        self.failures: dict[Path, BenchError] = {}
        self._workers, self._cleanup = workers, cleanup
        self._grader, self._is_stopping = ThreadPoolExecutor(1), Event()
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
            self._grader.shutdown(cancel_futures=True)

    def _run_on_one_model(self, plans: list[RunPlan]) -> None:
        pool = self._workers.pool_for(plans[0].loader)
        try:
            pool.run(plans[0].loader, self._assignments(plans, pool.is_remote))
        except BenchError as error:
            for plan in plans:
                if plan.path not in self._decoded:
                    self._fail(plan, error)

    def _assignments(self, plans: list[RunPlan], is_remote: bool) -> Iterator[Assignment]:
        for places in side_by_side([plan.spec for plan in plans]):
            if not self._may_start(panel_of(plans[places[0]])):
                continue
            if runs := [run for at in places if (run := self._open(plans[at]))]:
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
                self._gradings.append(self._grader.submit(self._grade, run))
            else:
                # In this process a thread would hold the interpreter up, on a decoder's clock.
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
