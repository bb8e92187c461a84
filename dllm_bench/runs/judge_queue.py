"""Threads that put stories to a judge's service, at the pace that it allows."""

from collections.abc import Callable
from dataclasses import dataclass, field
from heapq import heappop, heappush
from pathlib import Path
from threading import Condition, Event, Thread
from time import monotonic

from dllm_bench.graders.base import Row
from dllm_bench.graders.judge_pace import STOP, PostponedError
from dllm_bench.runs.grade import verdict_or_error
from dllm_bench.store.jsonl import Line
from dllm_bench.tasks.base import Task

SECONDS_CLOSED = 3600  # after a used-up quota, before a long command tries the service again
SECONDS_FOR_CALLS_UNDER_WAY = 10  # at a stop; they are paid for already


@dataclass(frozen=True, order=True)
class Story:
    # Every run's first items go first, so that a quota leaves the runs with the same items judged.
    position: int
    run: Path
    stamp: Line = field(compare=False)
    task: Task = field(compare=False)
    row: Row = field(compare=False)
    text: str = field(compare=False)


@dataclass(frozen=True)
class Judgement:
    run: Path
    line: Line  # a verdict or an error; only the story's stamp if it was postponed
    postponed: str | None = None  # the reason


class JudgeQueue:
    def __init__(self, deliver: Callable[[Judgement | None], None]) -> None:
        self._deliver = deliver
        self._stories: list[Story] = []  # a heap
        self._changed = Condition()
        self._is_paused = False
        self._stop = Event()
        self._threads: list[Thread] = []
        self._closed: dict[str, tuple[float, str]] = {}  # by judge: until when, and why

    def put(self, stories: list[Story]) -> None:
        """The stories are those of one run."""
        with self._changed:
            for story in stories:
                heappush(self._stories, story)
            self._changed.notify_all()
        while len(self._threads) < stories[0].task.chosen_grader().concurrency:
            self._threads.append(Thread(target=self._work, daemon=True))
            self._threads[-1].start()

    def pause(self, is_paused: bool) -> None:
        with self._changed:
            self._is_paused = is_paused
            self._changed.notify_all()

    def stop(self) -> None:
        with self._changed:
            self._stop.set()
            self._changed.notify_all()
        deadline = monotonic() + SECONDS_FOR_CALLS_UNDER_WAY
        for thread in self._threads:
            thread.join(deadline - monotonic())

    def _work(self) -> None:
        STOP.set(self._stop)
        while True:
            with self._changed:
                self._changed.wait_for(self._may_go_on)
                if self._stop.is_set():
                    return
                story = heappop(self._stories)
            self._deliver(self._judge(story))

    def _may_go_on(self) -> bool:
        return self._stop.is_set() or (bool(self._stories) and not self._is_paused)

    def _judge(self, story: Story) -> Judgement:
        judge = story.stamp["grader"]
        until, reason = self._closed.get(judge, (0.0, ""))
        if monotonic() < until:
            return Judgement(story.run, story.stamp, reason)
        try:
            verdict = verdict_or_error(story.task, story.row, story.text)
        except PostponedError as error:
            self._closed[judge] = monotonic() + SECONDS_CLOSED, str(error)
            return Judgement(story.run, story.stamp, str(error))
        return Judgement(story.run, story.stamp | verdict)
