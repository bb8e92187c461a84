"""Holds a worker's models, and decodes on them in the calling process."""

import copy
import gc
import logging
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import Future

import torch

from dllm_bench.errors import BenchError, CheckpointError
from dllm_bench.models.devices.hardware import WEIGHTS_SHARE, total_memory
from dllm_bench.models.loading import ModelLoader
from dllm_bench.models.model import Model
from dllm_bench.runs.schedule import Call, Schedule, Worker
from dllm_bench.runs.work import Assignment, Items, Lanes, Loaders, Result, Session

logger = logging.getLogger(__name__)
# Idle models stay loaded while all the weights fill no more of the device's memory than this. A
# CPU's memory is shared with the other workers, and with everything else.
KEPT_SHARE = {"cuda": 0.5, "cpu": 0.1}


def weight_bytes(loader: ModelLoader) -> int:
    return loader.parameters * loader.dtype.itemsize


def share_of_memory(loaders: Collection[ModelLoader]) -> float:
    """How much of their devices' memory these models' weights fill."""
    devices = {device for loader in loaders for device in loader.devices}
    return sum(map(weight_bytes, loaders)) / sum(map(total_memory, devices))


def fit_together(first: ModelLoader, second: ModelLoader) -> bool:
    """Whether one worker can hold both. A joined cluster's worker decides that for itself."""
    if first.devices != second.devices:
        return False
    return first.is_remote or share_of_memory([first, second]) <= WEIGHTS_SHARE


class ModelHost:
    """Keeps models loaded from one call to the next."""

    def __init__(self) -> None:
        self.models: dict[ModelLoader, Model] = {}
        self._sessions: dict[int, Session] = {}

    def answer(self, loaders: Loaders, call: Call) -> Items:
        if call.number not in self._sessions:
            self._sessions.clear()
            self._load(loaders, call.keeps_idle_models)
            self._sessions[call.number] = call.work.start(*map(self.models.get, loaders))
        return self._sessions[call.number].step(call.items)

    def free(self, keep: Loaders = (), is_last: bool = False) -> None:
        """Collecting takes a while, so after the last model it is done only for a GPU's sake."""
        devices = {loader.devices[0].type for loader in self.models if loader not in keep}
        self._sessions.clear()
        self.models = {loader: model for loader, model in self.models.items() if loader in keep}
        if "cuda" in devices or (devices and not is_last):
            gc.collect()
            torch.cuda.empty_cache()

    def _load(self, loaders: Loaders, keeps_idle_models: bool) -> None:
        if not all(fit_together(loaders[0], other) for other in loaders[1:]):
            raise CheckpointError("The two models do not fit in one worker's memory.")
        kept = list(loaders)
        if keeps_idle_models:
            largest_share = KEPT_SHARE[loaders[0].devices[0].type]
            for idle in self.models:
                if idle not in kept and share_of_memory([*kept, idle]) <= largest_share:
                    kept.append(idle)
        self.free(keep=tuple(kept))
        for idle in kept[len(loaders) :]:
            self._free_buffers(idle)
        for loader in loaders:
            if loader not in self.models:
                self.models[loader] = self._loaded(loader, needed=loaders)

    def _free_buffers(self, loader: ModelLoader) -> None:
        runner = self.models[loader].runner
        if runner:
            runner.free()

    def _loaded(self, loader: ModelLoader, needed: Loaders) -> Model:
        logger.info("Loading %s on %s", loader.spec.source, "+".join(map(str, loader.devices)))
        try:
            return loader.load()
        except CheckpointError:
            if self.models.keys() <= set(needed):
                raise
        # Another program may hold the memory that the idle models were expected to leave.
        self.free(keep=needed)
        return loader.load()


class LocalPool:
    is_remote = False

    def __init__(self) -> None:
        self.host = ModelHost()
        self._last_lanes: dict[Worker, Loaders] = {}

    def holds(self, loader: ModelLoader) -> bool:
        return loader in self.host.models

    def start(self, job: Callable[[], Result]) -> Future[Result]:
        future: Future[Result] = Future()
        future.set_result(job())
        return future

    def run(self, loader: ModelLoader, assignments: Iterable[Assignment]) -> None:
        self.run_lanes({(loader,): assignments})

    def run_lanes(self, lanes: Lanes) -> None:
        schedule = Schedule(lanes, last_lanes=self._last_lanes)
        for call in iter(lambda: schedule.next_call(self), None):
            try:
                results = self.host.answer(schedule.lane_of(self), call)
            except BenchError as error:
                # Its traceback would keep the model alive while the next one loads.
                fault = copy.copy(error)
                schedule.failed(self, fault)
                schedule.fail_unassignable([self], fault)
            else:
                schedule.replied(self, results)
