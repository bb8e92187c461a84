"""Finds what a folder's stored runs call a model, so that new runs resume and pair with them."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dllm_bench.errors import StorageError
from dllm_bench.models.sources.checkpoint import Checkpoint
from dllm_bench.store.folder import MANIFEST, RunFolder

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ModelLabel:
    """A model as a run's identity has it."""

    name: str
    revision: str


@dataclass(frozen=True)
class StoredModel:
    label: ModelLabel
    content: str | None  # the first release did not store it
    source: str

    @classmethod
    def of(cls, manifest: dict[str, Any]) -> "StoredModel":
        conditions = manifest["identity"]["conditions"]
        label = ModelLabel(conditions["model"], conditions["model_revision"])
        return cls(label, manifest.get("model_content"), manifest["config"]["model"]["source"])

    def is_copy_of(self, checkpoint: Checkpoint) -> bool:
        if self.content:
            return self.content == checkpoint.revision
        if self.label.revision in checkpoint.earlier_revisions:
            return True
        is_commit = re.fullmatch("[0-9a-f]{40}", self.label.revision)
        return bool(is_commit) and checkpoint.matches(self.source, self.label.revision)


class StoredModels:
    def __init__(self, folder: Path) -> None:
        self._models: dict[StoredModel, None] = {}
        self._labels: dict[tuple[str, bool, Checkpoint], ModelLabel] = {}
        self.runs: list[RunFolder] = []  # those that can be read
        self.has_damaged_runs = False
        for file in sorted(folder.glob(f"*/{MANIFEST}")):
            run = RunFolder(file.parent)
            try:
                self._models[StoredModel.of(run.manifest)] = None
            except (StorageError, KeyError, TypeError):
                self.has_damaged_runs = True
            else:
                self.runs.append(run)

    def label(self, name: str, is_path: bool, checkpoint: Checkpoint) -> ModelLabel:
        """A model that is named by its path or hub id alone also takes the stored name."""
        if (key := (name, is_path, checkpoint)) not in self._labels:
            named = [model for model in self._models if model.label.name == name]
            candidates = named + [*self._models] * is_path
            stored = (model.label for model in candidates if model.is_copy_of(checkpoint))
            label = self._labels[key] = next(stored, ModelLabel(name, checkpoint.revision))
            if label.name != name:
                logger.info("%s has the same content as %s, whose runs it uses.", name, label.name)
        return self._labels[key]
