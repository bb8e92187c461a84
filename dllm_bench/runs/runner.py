"""Carries out a command's runs in turn, with one model in memory at a time."""

import gc
import logging
from dataclasses import asdict
from functools import partial
from pathlib import Path

import torch

from dllm_bench.errors import BenchError
from dllm_bench.models.loading import ModelLoader
from dllm_bench.models.model import Model
from dllm_bench.runs.decoding import GetModel, decode_samples, decode_traces
from dllm_bench.runs.folder import ITEMS, MANIFEST
from dllm_bench.runs.grading import grade_run
from dllm_bench.runs.manifest import manifest_for
from dllm_bench.runs.plan import RunPlan
from dllm_bench.runs.writer import open_run

logger = logging.getLogger(__name__)


class ModelSlot:
    """Keeps the last model loaded, and frees it before loading another."""

    def __init__(self) -> None:
        self._held: dict[ModelLoader, Model] = {}

    def get(self, loader: ModelLoader) -> Model:
        if loader not in self._held:
            self._held.clear()
            gc.collect()
            torch.cuda.empty_cache()
            logger.info("Loading %s on %s", loader.spec.source, "+".join(map(str, loader.devices)))
            self._held[loader] = loader.load()
        return self._held[loader]


def execute(plan: RunPlan, get_model: GetModel) -> None:
    with open_run(plan.path) as run:
        stored = run.folder.manifest if (run.path / MANIFEST).exists() else None
        asked = {item.id: asdict(item) for item in plan.selection.items}
        run.rewrite(ITEMS, (run.folder.read(ITEMS) | asked).values())
        run.write_manifest(manifest_for(plan, stored))
        decode_samples(plan, run, get_model)
        grade_run(run, plan.spec.task)
        decode_traces(plan, run, get_model)


def execute_all(plans: list[RunPlan]) -> dict[Path, BenchError]:
    """A run that fails does not stop the others. Returns the failures, by folder."""
    slot, failures = ModelSlot(), {}
    for plan in plans:
        try:
            execute(plan, partial(slot.get, plan.loader))
        except BenchError as error:
            logger.error("%s stopped: %s", plan.spec.label, error)
            # A traceback would keep the model alive while the next one loads.
            failures[plan.path] = BenchError(str(error))
    return failures
