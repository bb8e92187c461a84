"""Executes a command's runs, or one round of them. A run that fails does not stop the others."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any

from dllm_bench.errors import BenchError, StorageError
from dllm_bench.runs.grade import grade_answers
from dllm_bench.runs.group import RunGroup
from dllm_bench.runs.judging import judge_service
from dllm_bench.runs.open_run import OpenRun, Share
from dllm_bench.runs.run_plan import RunPlan
from dllm_bench.runs.turns import groups_of
from dllm_bench.runs.verdict_log import Grading, VerdictLog, write_grading_options
from dllm_bench.runs.work import Assignment, Loaders
from dllm_bench.runs.workers import Workers
from dllm_bench.store.folder import VERDICTS, RunFolder
from dllm_bench.store.writer import storage_errors

logger = logging.getLogger(__name__)
Group = list[RunPlan]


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


def largest_shares(shares: list[Share]) -> dict[Path, Share]:
    """One share for each run, which covers all that its shares ask for."""
    by_path = defaultdict(list)
    for share in shares:
        by_path[share.plan.path].append(share)
    largest = {}
    for path, asked in by_path.items():
        [plan] = distinct_plans([share.plan for share in asked])
        in_turn = tuple(dict.fromkeys(turn for share in asked for turn in share.plan.in_turn))
        if in_turn != plan.in_turn:
            plan = replace(plan, in_turn=in_turn)
        items = max(share.items for share in asked)
        largest[path] = Share(plan, items, max(share.traces for share in asked))
    return largest


def loaders_of(group: Group) -> Loaders:
    return tuple(dict.fromkeys(plan.loader for plan in group))


class Runner:
    """Opens runs, hands their items to the workers, and has each finished run graded."""

    def __init__(
        self,
        shares: list[Share],
        workers: Workers,
        is_round: bool,
        may_start: Callable[[RunPlan], bool] = lambda plan: True,
    ) -> None:
        self._shares = largest_shares(shares)
        self._workers = workers
        self._is_round = is_round
        self._may_start = may_start
        self._failures: dict[Path, BenchError] = {}
        self._cleanup = ExitStack()
        self._grading_thread = ThreadPoolExecutor(1)
        self._is_stopping = Event()
        self._gradings: list[Future[None]] = []
        self._decoded: set[Path] = set()
        self._open_groups: set[RunGroup] = set()  # those that are being decoded
        self._later: list[Group] = []

    def run(self) -> dict[Path, BenchError]:
        plans = [share.plan for share in self._shares.values()]
        for plan in plans:
            self._workers.judge.prepare(plan.spec.task)
        self._later = groups_of(plans)
        with self._cleanup:
            try:
                while self._later:
                    self._run_groups(self._take_disjoint_groups())
                    for grading in self._gradings:
                        grading.result()
            finally:
                self._is_stopping.set()
                self._grading_thread.shutdown(cancel_futures=True)
        return self._failures

    def _take_disjoint_groups(self) -> dict[Loaders, list[Group]]:
        """A baseline that serves two models is open for one group at a time."""
        groups = self._later
        self._later = []
        taken: set[Path] = set()
        by_lane = defaultdict(list)
        for group in groups:
            paths = {plan.path for plan in group}
            if paths & taken:
                self._later.append(group)
            else:
                by_lane[loaders_of(group)].append(group)
                taken |= paths
        return by_lane

    def _run_groups(self, groups: dict[Loaders, list[Group]]) -> None:
        for pool, lanes in self._workers.pools_for(groups):
            try:
                pool.run_lanes(
                    {lane: self._assignments(groups[lane], pool.is_remote) for lane in lanes}
                )
            except BenchError as error:
                while self._open_groups:  # a later group may need one of their locks
                    self._release(self._open_groups.pop())
                for plan in (plan for lane in lanes for group in groups[lane] for plan in group):
                    if plan.path not in self._decoded:
                        self._fail(plan, error)

    def _assignments(self, groups: list[Group], is_remote: bool) -> Iterator[Assignment]:
        for plans in groups:
            if not self._may_start(plans[0]):
                continue
            runs = [run for run in map(self._open, plans) if run]
            if not runs:
                continue
            group = RunGroup(runs, is_minor=self._is_round)
            self._cleanup.callback(group.close)
            self._open_groups.add(group)
            is_timing = any(each.runs[0].plan.identity["timed"] for each in self._open_groups)
            self._workers.judge.note_timing(is_timing)
            finish = partial(self._finish, plans, group, is_remote)
            work = group.work(loaders_of(plans))
            # A run that looks for the largest batch needs all the memory.
            keeps_idle_models = self._is_round and not plans[0].spec.settings.full_batch
            yield Assignment(work, group, group.store, finish, keeps_idle_models)

    def _open(self, plan: RunPlan) -> OpenRun | None:
        earlier = manifest_if_graded(plan.path)
        try:
            run = OpenRun(self._shares[plan.path])
            self._cleanup.callback(run.close)
            if earlier:  # run.json describes the verdicts in force, until new ones take their place
                with storage_errors(plan.path):
                    config = earlier["config"]["task"]
                    write_grading_options(run.writer, plan.spec.task, config, earlier["changed"])
        except BenchError as error:
            self._fail(plan, error)
            return None
        return run

    def _finish(
        self, plans: Group, group: RunGroup, is_remote: bool, error: BenchError | None
    ) -> None:
        group.close()
        self._open_groups.discard(group)
        if error and len(loaders_of(plans)) > 1:
            logger.warning("%s Each model is timed on its own, and not in turn.", error)
            self._release(group)
            self._later += [[p for p in plans if p.loader is each] for each in loaders_of(plans)]
            return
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

    @staticmethod
    def _release(group: RunGroup) -> None:
        group.close()
        for run in group.runs:
            run.close()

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
        self._failures[plan.path] = error


def execute_round(
    shares: list[Share], workers: Workers, may_start: Callable[[RunPlan], bool] = lambda plan: True
) -> dict[Path, BenchError]:
    """Takes each run as far as its share, and returns the failures, by folder.

    `may_start` is asked before each group of runs, with its first. A judge's service is not waited
    for, so the caller ends its last round with `workers.judge.finish`.
    """
    return Runner(shares, workers, is_round=True, may_start=may_start).run()


def execute_all(plans: list[RunPlan], workers: Workers | None = None) -> dict[Path, BenchError]:
    """Completes the runs, and returns the failures, by folder."""
    with ExitStack() as cleanup:
        workers = workers or cleanup.enter_context(Workers())
        failures = Runner(list(map(Share.whole, plans)), workers, is_round=False).run()
        return workers.judge.finish() | failures
