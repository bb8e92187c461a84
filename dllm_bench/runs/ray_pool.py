"""One Ray actor for each device. They are independent, so losing one does not stall others."""

import logging
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from dllm_bench.errors import BenchError, DecodeError, first_line
from dllm_bench.models.devices.hardware import Placement, dtype_name
from dllm_bench.models.loading import ModelLoader
from dllm_bench.models.spec import ModelSpec
from dllm_bench.runs.ray_actor import Actor, WorkerEnvironment
from dllm_bench.runs.schedule import Schedule, Worker
from dllm_bench.runs.work import Assignment, Lanes, Loaders, Result

logger = logging.getLogger(__name__)
MAX_DEATHS_IN_A_ROW = 3
MIN_START_SECONDS = 120
POLL_SECONDS = 0.5


@dataclass(frozen=True)
class PoolShape:
    size: int
    gpus_each: int
    threads_each: int


@dataclass(eq=False)
class RayWorker:
    actor: Any
    pending: Any  # the Ray reference of its unanswered call, if any
    deaths: int  # how many of its predecessors died in a row without finishing an item
    name: str | None = None  # known once it has started
    created: float = field(default_factory=monotonic)
    job: Future[Any] | None = None  # the last one that it was lent to

    @property
    def is_lent(self) -> bool:
        return self.job is not None and not self.job.done()


class RayPool:
    is_remote = True

    def __init__(self, connect: Callable[[], Any], shape: PoolShape, patience: float) -> None:
        """Nothing starts until there is an item to decode."""
        self._connect = connect
        self.shape = shape
        self._patience = patience
        self._start_seconds = max(patience, MIN_START_SECONDS)
        self._workers: list[RayWorker] = []
        self._last_lanes: dict[Worker, Loaders] = {}
        self._specs: dict[ModelLoader, ModelSpec] = {}
        self._ray: Any = None
        self._last_loss = "none could be placed"

    def place(self, spec: ModelSpec) -> Placement:
        """Ask a worker for the placement, since its hardware may differ from this machine's."""
        self._start_workers()
        ray = self._ray
        spec = spec.model_copy(update={"device": self._device()})
        replies = [worker.actor.place.remote(spec) for worker in self._workers]
        ready, _ = ray.wait(replies, timeout=self._start_seconds)
        if not ready:
            raise BenchError(f"The cluster started no worker in {self._start_seconds:.0f} seconds.")
        try:
            placement = ray.get(ready[0])
        except ray.exceptions.RayError as error:
            raise BenchError(
                f"A worker failed to start ({cause_of(error)}). Each node needs dllm-bench."
            ) from None
        if isinstance(placement, BenchError):
            raise placement
        return placement

    def holds(self, loader: ModelLoader) -> bool:
        return any(loader in self._last_lanes.get(worker, ()) for worker in self._workers)

    def start(self, job: Callable[[], Result]) -> Future[Result]:
        self._start_workers()
        worker = min(self._workers, key=lambda worker: worker.is_lent)
        future: Future[Result] = worker.actor.do.remote(job).future()
        worker.job = future
        return future

    def run(self, loader: ModelLoader, assignments: Iterable[Assignment]) -> None:
        self.run_lanes({(loader,): assignments})

    def run_lanes(self, lanes: Lanes) -> None:
        schedule = Schedule(lanes, self._patience, self._last_lanes)
        if schedule.has_work():
            self._start_workers()
        while schedule.has_work():
            available = [worker for worker in self._workers if not worker.is_lent]
            for worker in available or self._workers:
                if worker.pending is None:
                    self._call(worker, schedule)
            self._collect(schedule)
            no_workers = DecodeError(f"No worker is left ({self._last_loss}).")
            schedule.fail_unassignable(self._workers, no_workers)

    def shut_down(self) -> None:
        while self._workers:
            self._ray.kill(self._workers.pop().actor)

    def _call(self, worker: RayWorker, schedule: Schedule) -> None:
        call = schedule.next_call(worker)
        if not call:
            return
        lane = schedule.lane_of(worker)
        try:
            fingerprints = {self._spec_on_workers(loader): loader.fingerprint for loader in lane}
        except BenchError as error:
            schedule.abandon(worker, error)
        else:
            worker.pending = worker.actor.answer.remote(fingerprints, call)

    def _spec_on_workers(self, loader: ModelLoader) -> ModelSpec:
        if loader not in self._specs:
            checkpoint = loader.checkpoint
            if not loader.is_remote:
                checkpoint.shards()  # downloaded once, and where the user sees the progress
            fixed = {"device": self._device(), "dtype": dtype_name(loader.dtype)}
            if loader.placement.kernels == "plain":
                fixed["kernels"] = "plain"
            pinned = {"revision": checkpoint.commit} if checkpoint.hub_id else {}
            self._specs[loader] = loader.spec.model_copy(update=fixed | pinned)
        return self._specs[loader]

    def _device(self) -> str:
        """Each worker sees its own GPUs only."""
        return "+".join(f"cuda:{index}" for index in range(self.shape.gpus_each)) or "cpu"

    def _start_workers(self) -> None:
        self._ray = self._ray or self._connect()
        while len(self._workers) < self.shape.size:
            self._start_worker(deaths=0)

    def _start_worker(self, deaths: int) -> None:
        resources = {"num_cpus": 1, "num_gpus": self.shape.gpus_each}
        environment = WorkerEnvironment.of_this_process(self.shape.threads_each)
        actor = self._ray.remote(**resources)(Actor).remote(environment)
        self._workers.append(RayWorker(actor, actor.describe.remote(), deaths))

    def _collect(self, schedule: Schedule) -> None:
        busy = {worker.pending: worker for worker in self._workers if worker.pending is not None}
        ready = self._ray.wait(list(busy), timeout=POLL_SECONDS)[0] if busy else []
        if not ready:  # otherwise a worker may have started, and its first reply be still unread
            self._drop_unstarted_workers()
        for reply in ready:
            worker = busy[reply]
            worker.pending = None
            try:
                result = self._ray.get(reply)
            except self._ray.exceptions.RayError as error:
                # After an unexpected error, such as a CUDA fault, the process may be corrupt.
                self._replace(worker, schedule, cause_of(error))
                continue
            if worker.name is None:
                worker.name = result
                logger.info("A worker is ready: %s", result)
            elif isinstance(result, BenchError):
                message = "Worker %s could not do a run (%s). The other workers will do its share."
                logger.warning(message, worker.name, result)
                schedule.failed(worker, result)
            else:
                worker.deaths = 0
                schedule.replied(worker, result)

    def _drop_unstarted_workers(self) -> None:
        for worker in [worker for worker in self._workers if worker.name is None]:
            if monotonic() - worker.created > self._start_seconds:
                logger.warning("The cluster had no room for a worker. Continuing without it.")
                self._workers.remove(worker)
                self._ray.kill(worker.actor)

    def _replace(self, worker: RayWorker, schedule: Schedule, cause: str) -> None:
        logger.warning("Lost a worker, %s (%s). Its items go to the others.", worker.name, cause)
        self._last_loss = cause
        self._workers.remove(worker)
        self._ray.kill(worker.actor)
        schedule.died(worker, cause)
        if worker.deaths + 1 < MAX_DEATHS_IN_A_ROW:
            self._start_worker(worker.deaths + 1)


def cause_of(error: BaseException) -> str:
    """The worker's own exception in one line, without the traceback that Ray wraps it in."""
    return first_line(getattr(error, "cause", None) or error)
