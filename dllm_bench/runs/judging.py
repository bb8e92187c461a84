"""Has a judge's service score stories in the background, and stores its verdicts.

The service sets the pace, so decoding never waits for it. A run is locked only while verdicts are
written, and what the judge has no time or quota for is left to a later command.
"""

import logging
import math
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from time import monotonic

from dllm_bench.errors import BenchError, GradingError, StorageError
from dllm_bench.graders.judge_settings import JudgeSettings
from dllm_bench.graders.story import StoryGrader
from dllm_bench.progress import Progress
from dllm_bench.runs.judge_process import JudgeProcess
from dllm_bench.runs.judge_queue import Judgement, JudgeQueue, Story
from dllm_bench.runs.verdict_log import Grading, VerdictLog
from dllm_bench.store.jsonl import Line
from dllm_bench.store.writer import open_run
from dllm_bench.tasks.base import Task

logger = logging.getLogger(__name__)
SECONDS_BETWEEN_WRITES = 10
SHORTEST_WAIT = 3  # seconds for the last round's stories, if decoding has taken the whole budget


def judge_service(task: Task) -> JudgeSettings | None:
    """The judge that grades this task, if it is behind an endpoint."""
    if task.has_own_grader or not hasattr(task, "judge"):
        return None
    grader = task.make_grader()
    if isinstance(grader, StoryGrader) and grader.judge.backend == "openai":
        return grader.judge
    return None


class BackgroundJudge:
    """Only one thread may use it."""

    def __init__(self, beside_decoding: bool = True) -> None:
        self._beside_decoding = beside_decoding
        self._queue: JudgeProcess | JudgeQueue | None = None
        self._arrivals: SimpleQueue[Judgement | None] = SimpleQueue()
        self._shares_machine = False
        self._gradings: dict[Path, Grading] = {}
        self._sent: set[tuple[Path, str]] = set()  # each story as its run and id
        self._postponed: dict[tuple[Path, str], str] = {}  # with the reason
        self._unstored: defaultdict[Path, dict[str, Line]] = defaultdict(dict)
        self._failures: dict[Path, BenchError] = {}
        self._errors_shown: set[str] = set()

    def prepare(self, task: Task) -> None:
        """Starts the process if the task needs it. Do it early, or it starts beside a timing."""
        service = judge_service(task)
        if service is None or task.chosen_grader().missing():
            return
        self._shares_machine |= service.is_on_this_machine
        if self._queue is None:
            self._arrivals = SimpleQueue()
            make_queue = JudgeProcess if self._beside_decoding else JudgeQueue
            self._queue = make_queue(self._arrivals.put)

    def note_timing(self, is_timing: bool) -> None:
        """A server on this machine would slow a timed decode down, so it gets no calls then."""
        if self._queue and self._shares_machine:
            self._queue.pause(is_timing)

    def submit(self, log: VerdictLog, ids: list[str]) -> None:
        """Returns at once. Stories that the judge has already are not sent again."""
        run = log.run.path
        task = log.grading.task
        self.prepare(task)
        if self._queue is None or task.chosen_grader().missing():
            log.settle()
            if not log.is_in_force:
                logger.info("%s keeps the verdicts of %s.", run.name, log.grader_in_force)
            return
        log.forget_errors()
        log.settle()
        self._gradings[run] = log.grading
        unsent = {id for id in ids if (run, id) not in self._sent} - self._unstored[run].keys()
        stories = [
            Story(position, run, log.stamps[id], task, *answer)
            for position, (id, answer) in enumerate(log.answers.items())
            if id in unsent
        ]
        if stories:
            self._sent.update((run, id) for id in unsent)
            self._queue.put(stories)

    def collect(self) -> None:
        """Stores the verdicts that have arrived. Those of a locked run wait for the next call."""
        while not self._arrivals.empty():
            self._receive(self._arrivals.get())
        for run in list(self._unstored):
            with suppress(StorageError):  # `close` reports it, if it lasts
                self._store(run)

    def finish(self, seconds: float = math.inf) -> dict[Path, BenchError]:
        """Waits for the verdicts, for `seconds` at most. Returns the failures, by folder."""
        deadline = monotonic() + max(seconds, SHORTEST_WAIT)
        self.note_timing(False)
        self.collect()
        if self._sent:
            with Progress("  judging", len(self._sent), is_minor=True) as progress:
                while self._sent and monotonic() < deadline:
                    self._wait(min(deadline, monotonic() + SECONDS_BETWEEN_WRITES), progress)
        self.close()
        failures = self._failures
        self._failures = {}
        return failures

    def close(self) -> None:
        """Stops the judge, and stores all that it has given."""
        queue = self._queue
        self._queue = None
        if queue:
            queue.stop()
        self.collect()
        for run in list(self._unstored):
            try:
                self._store(run)
            except StorageError as error:
                self._fail(run, error)
        self._report_waiting()
        self._unstored.clear()
        self._sent.clear()
        self._postponed.clear()

    def _wait(self, until: float, progress: Progress) -> None:
        before = len(self._sent)
        with suppress(Empty):
            while self._sent and monotonic() < until:
                self._receive(self._arrivals.get(timeout=max(0, until - monotonic())))
        self.collect()
        progress.advance(before - len(self._sent))

    def _receive(self, judgement: Judgement | None) -> None:
        if judgement is None:
            self._note_end_of_process()
            return
        id = judgement.line["id"]
        self._sent.discard((judgement.run, id))
        if judgement.postponed:
            self._postponed[judgement.run, id] = judgement.postponed
            return
        self._postponed.pop((judgement.run, id), None)
        self._unstored[judgement.run][id] = judgement.line
        error = judgement.line.get("error")
        if error and error not in self._errors_shown:
            self._errors_shown.add(error)
            logger.warning("Item %s: not graded. %s", id, error)

    def _note_end_of_process(self) -> None:
        if self._queue is None:  # `close` has stopped it
            return
        self._queue.stop()
        self._queue = None
        error = GradingError("The judge's process died. The same command judges the other stories.")
        for run in {run for run, _ in self._sent}:
            self._fail(run, error)
        self._sent.clear()

    def _store(self, run: Path) -> None:
        if self._unstored[run]:
            with open_run(run) as writer:
                log = VerdictLog(writer, self._gradings[run])
                for line in self._unstored[run].values():
                    log.add(line)
                try:
                    log.settle()
                except GradingError as error:
                    self._fail(run, error)
        del self._unstored[run]

    def _fail(self, run: Path, error: BenchError) -> None:
        if run not in self._failures:
            logger.error("%s was not graded: %s", run.name, error)
        self._failures[run] = error

    def _report_waiting(self) -> None:
        waiting = self._sent | self._postponed.keys()
        if waiting:
            logger.warning(
                "Stories that still wait for the judge: %d. %s Nothing is lost: the same command, "
                "or `dllm-bench regrade`, goes on with them.",
                len(waiting),
                next(iter(self._postponed.values()), "The command ended before their turn."),
            )
