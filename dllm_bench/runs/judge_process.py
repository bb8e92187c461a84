"""A JudgeQueue in a process of its own, whose threads cannot hold up a timed decode in this one."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Lock, Thread
from typing import IO, Any, cast

from dllm_bench.runs.judge_queue import SECONDS_FOR_CALLS_UNDER_WAY, Judgement, JudgeQueue, Story


def messages_from(pipe: IO[bytes]) -> Iterator[Any]:
    """Until the other process closes the pipe, or dies."""
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            yield pickle.load(pipe)


class JudgeProcess:
    """It delivers None when the process has ended."""

    def __init__(self, deliver: Callable[[Judgement | None], None]) -> None:
        self._deliver = deliver
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},  # for a user's own task
            start_new_session=True,  # Ctrl-C must leave it time to finish its calls
        )
        self._requests = cast(IO[bytes], self._process.stdin)
        self._has_had_stories = False
        self._sender = ThreadPoolExecutor(1)  # a write waits while the process is starting
        self._receiver = Thread(target=self._receive, daemon=True)
        self._receiver.start()

    def put(self, stories: list[Story]) -> None:
        self._has_had_stories = True
        self._sender.submit(self._send, pickle.dumps(("put", stories)))

    def pause(self, is_paused: bool) -> None:
        self._sender.submit(self._send, pickle.dumps(("pause", is_paused)))

    def stop(self) -> None:
        self._sender.submit(self._requests.close)
        try:
            if self._has_had_stories:
                self._receiver.join(SECONDS_FOR_CALLS_UNDER_WAY + 1)
        finally:
            self._process.kill()
            self._process.wait()
            self._sender.shutdown()
            self._receiver.join()

    def _send(self, message: bytes) -> None:
        self._requests.write(message)
        self._requests.flush()

    def _receive(self) -> None:
        with cast(IO[bytes], self._process.stdout) as pipe:
            for judgement in messages_from(pipe):
                self._deliver(judgement)
        self._deliver(None)


def serve() -> None:
    pipe = sys.stdout.buffer
    sys.stdout = sys.stderr  # a user's module may print
    writing = Lock()

    def deliver(judgement: Judgement | None) -> None:
        # If the command was killed, the verdict is still in the judge's cache.
        with writing, suppress(BrokenPipeError):
            pipe.write(pickle.dumps(judgement))
            pipe.flush()

    queue = JudgeQueue(deliver)
    for method, argument in messages_from(sys.stdin.buffer):
        getattr(queue, method)(argument)
    queue.stop()


if __name__ == "__main__":
    serve()
