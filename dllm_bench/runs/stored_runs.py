"""Finds the stored run that a plan continues, by its identity and not by its folder's name.

An option that a stored run lacks counts as having its default. So an option can be added without
losing any run, as long as its default does what the code did before.
"""

import logging
from collections import defaultdict
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python

from dllm_bench.config.pairs import decoder_class
from dllm_bench.engine.decoder import BaseDecoder
from dllm_bench.errors import StorageError
from dllm_bench.hashing import digest
from dllm_bench.models.sources.checkpoint import Checkpoint
from dllm_bench.options import Options
from dllm_bench.runs.run_plan import RunPlan, without_seeds
from dllm_bench.store.folder import MANIFEST, RunFolder
from dllm_bench.store.migration import (
    Manifest,
    earlier_revisions,
    ran_checkpoint,
    renamed_conditions,
)

logger = logging.getLogger(__name__)


class ModelLabel(NamedTuple):
    """A model as a run's identity has it."""

    name: str
    revision: str


def label_of(manifest: Manifest) -> ModelLabel:
    conditions = manifest["identity"]["conditions"]
    return ModelLabel(conditions["model"], conditions["model_revision"])


def stored_decoder(run: RunFolder) -> BaseDecoder:
    """Its class comes from the user's config, since a stored run never chooses code to import."""
    options = dict(run.manifest["config"]["decoder"])
    del options["_target_"]
    return decoder_class(run.manifest["names"]["decoder"]).checked(options, "decoder.")


def has_options(stored: dict[str, Any], wanted: dict[str, Any], owner: Options) -> bool:
    """Whether the stored options, with the defaults of those that they lack, are the wanted."""
    fields = type(owner).model_fields
    for key, value in wanted.items():
        if key in stored:
            stored_value = stored[key]
        elif key in fields and not fields[key].is_required():
            stored_value = to_jsonable_python(fields[key].get_default(call_default_factory=True))
        else:
            return False
        if stored_value != value:
            return False
    return True


def can_share_conditions(stored: list[Manifest], plan: RunPlan) -> bool:
    """Whether runs that have equal conditions have the plan's too, perhaps in an older form."""
    wanted = without_seeds(plan.identity["conditions"])
    planned = {"identity": plan.identity, "config": plan.spec.to_config()}
    conditions = without_seeds(stored[0]["identity"]["conditions"])
    conditions |= renamed_conditions(stored, planned)
    stored_options = conditions.pop("task_options")
    wanted_options = wanted.pop("task_options")
    if conditions != wanted or not stored_options.keys() <= wanted_options.keys():
        return False
    return has_options(stored_options, wanted_options, plan.spec.task)


def is_run_of(manifest: Manifest, plan: RunPlan) -> bool:
    stored = dict(manifest["identity"])
    wanted = dict(plan.identity)
    if "batch_size" in wanted:
        # An accuracy run has no size in its identity. It serves the size that it began with.
        stored.setdefault("batch_size", manifest["config"]["batch_size"])
    stored_options = stored.pop("decoder_options")
    wanted_options = wanted.pop("decoder_options")
    return stored == wanted and has_options(stored_options, wanted_options, plan.spec.decoder)


class StoredRuns:
    """The runs of one output folder, as they were when it was read."""

    def __init__(self, folder: Path) -> None:
        self.runs: list[RunFolder] = []
        self._unreadable: set[Path] = set()
        for file in sorted(folder.glob(f"*/{MANIFEST}")):
            run = RunFolder(file.parent)
            try:
                label_of(run.manifest)
            except (StorageError, KeyError, TypeError):
                self._unreadable.add(run.path)
                continue
            if "imported" not in run.manifest:  # no plan continues such a run
                self.runs.append(run)
        self.model_label = cache(self._find_model_label)

    def continued(self, plan: RunPlan) -> RunPlan:
        """The plan of the stored run, or of a new one that can be paired with those beside it."""
        forms = self._stored_conditions(plan)
        own_form = without_seeds(plan.identity["conditions"])
        older = [replace(plan, stored_conditions=form) for form in forms if form != own_form]
        for candidate in [plan, *older]:
            if candidate.path.exists():
                return candidate
            for run in self.runs:
                if is_run_of(run.manifest, candidate):
                    return replace(candidate, stored_name=run.path.name)
        damaged = self._damaged_run(plan) if self._unreadable else None
        if damaged:
            return damaged
        return older[0] if older and own_form not in forms else plan

    def _stored_conditions(self, plan: RunPlan) -> list[dict[str, Any]]:
        """Each form in which the stored runs hold the plan's conditions, without the seeds."""
        groups = defaultdict(list)
        for run in self.runs:
            conditions = without_seeds(run.manifest["identity"]["conditions"])
            if conditions["task"] == plan.spec.names["task"]:
                groups[digest(conditions)].append(run.manifest)
        shared = [group for group in groups.values() if can_share_conditions(group, plan)]
        return [without_seeds(group[0]["identity"]["conditions"]) for group in shared]

    def _damaged_run(self, plan: RunPlan) -> RunPlan | None:
        """A run whose run.json is damaged is known only by the hash in its folder's name."""
        any_size = replace(plan.spec, is_accuracy_run=True)
        for revision in [plan.model_revision, *earlier_revisions(plan.loader.checkpoint)]:
            for spec in (plan.spec, any_size):
                candidate = replace(plan, spec=spec, model_revision=revision)
                if candidate.path in self._unreadable:
                    return candidate
        return None

    def _find_model_label(self, name: str, is_path: bool, checkpoint: Checkpoint) -> ModelLabel:
        """A model that is named by its path or hub id alone also takes the stored name."""
        manifests = {label_of(run.manifest): run.manifest for run in self.runs}
        labels = [label for label in manifests if label.name == name]
        if is_path:
            labels += manifests
        for label in labels:
            if ran_checkpoint(manifests[label], checkpoint):
                if label.name != name:
                    message = "%s has the same content as %s, whose runs it uses."
                    logger.info(message, name, label.name)
                return label
        return ModelLabel(name, checkpoint.revision)
