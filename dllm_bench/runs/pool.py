"""Decodes in the calling process, on a single copy of the model."""

import copy
import gc
import logging
from collections.abc import Iterable

import torch

from dllm_bench.errors import BenchError
from dllm_bench.models.loading import ModelLoader
from dllm_bench.models.model import Model
from dllm_bench.runs.schedule import Call, Schedule
from dllm_bench.runs.work import Assignment, Items, Session

logger = logging.getLogger(__name__)


class ModelHost:
    """Keeps the last model loaded, and frees it before loading another."""

    def __init__(self) -> None:
        self._models: dict[ModelLoader, Model] = {}
        self._sessions: dict[int, Session] = {}

    def answer(self, loader: ModelLoader, call: Call) -> Items:
        if call.number not in self._sessions:
            self._sessions.clear()
            self._sessions[call.number] = call.work.start(self._model(loader))
        return self._sessions[call.number].step(call.items)

    def free(self, is_last: bool = False) -> None:
        """Collecting takes a while, so after the last model it is done only for a GPU's sake."""
        devices = {model.device.type for model in self._models.values()}
        self._sessions.clear()
        self._models.clear()
        if "cuda" in devices or (devices and not is_last):
            gc.collect()
            torch.cuda.empty_cache()

    def _model(self, loader: ModelLoader) -> Model:
        if loader not in self._models:
            self.free()
            logger.info("Loading %s on %s", loader.spec.source, "+".join(map(str, loader.devices)))
            self._models[loader] = loader.load()
        return self._models[loader]


class LocalPool:
    is_remote = False

    def __init__(self) -> None:
        self.host = ModelHost()

    def run(self, loader: ModelLoader, assignments: Iterable[Assignment]) -> None:
        schedule = Schedule(assignments)
        for call in iter(lambda: schedule.next_call(self), None):
            try:
                results = self.host.answer(loader, call)
            except BenchError as error:
                # Its traceback would keep the model alive while the next one loads.
                fault = copy.copy(error)
                schedule.failed(self, fault)
                schedule.fail_unassignable([self], fault)
            else:
                schedule.replied(self, results)
