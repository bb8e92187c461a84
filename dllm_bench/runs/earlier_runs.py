"""Finds the stored runs to which an earlier release gave another identity, so that they resume."""

from dataclasses import replace
from itertools import product
from typing import Any

from dllm_bench.config.building import to_config
from dllm_bench.errors import DamagedRunError, StorageError
from dllm_bench.runs.run_plan import RunPlan, task_code_hash, task_sources
from dllm_bench.runs.stored_models import StoredModels
from dllm_bench.store.folder import RunFolder
from dllm_bench.user_code import is_ours

Manifest = dict[str, Any]
SEEDS = dict.fromkeys(("seed", "data_seed"))


def earlier_conditions(plan: RunPlan) -> list[dict[str, Any]]:
    """Each way in which an earlier release may have written this plan's conditions."""
    kernels: list[dict[str, Any]] = [{}]
    if plan.spec.model.kernels == "auto" and plan.loader.placement.kernels == "static":
        kernels.append({"kernels": "plain"})  # what `auto` meant on a GPU in the first release
    task: list[dict[str, Any]] = [{}]
    modules = task_sources(plan.spec.task)
    if modules and not any(map(is_ours, modules)):
        task.append({"task_code": None})  # the code of a user's task was not hashed
    return [first | second for first, second in product(kernels, task) if first or second]


def alike_runs(plan: RunPlan, stored: StoredModels) -> list[Manifest]:
    """The stored runs that have the plan's conditions, whatever their decoder and seed."""
    conditions = plan.identity["conditions"] | SEEDS
    manifests = (run.manifest for run in stored.runs)
    return [each for each in manifests if each["identity"]["conditions"] | SEEDS == conditions]


def continues(plan: RunPlan, manifests: list[Manifest]) -> bool:
    """Whether these runs differ from the plan only because an earlier release stored them."""
    if "kernels" in plan.earlier_conditions:
        manifests = [each for each in manifests if each["config"]["model"]["kernels"] == "auto"]
    if "task_code" in plan.earlier_conditions:
        target = to_config(plan.spec.task)["_target_"]
        code = task_code_hash(plan.spec.task)
        # A run's first resume records the code, so that any later edit is noticed.
        manifests = [each for each in manifests if each["config"]["task"]["_target_"] == target]
        if any(each.get("task_code", code) != code for each in manifests):
            return False
    return bool(manifests)


def stored_run(plan: RunPlan) -> RunPlan | None:
    """A batched run whose identity lacks its size is continued only at the size that it has."""
    if plan.path.exists():
        return plan
    any_size = replace(plan, spec=replace(plan.spec, is_accuracy_run=True))
    try:
        size = RunFolder(any_size.path).manifest["config"]["batch_size"]
    except DamagedRunError:
        return any_size
    except StorageError:
        return None
    return any_size if size == plan.spec.settings.batch_size else None


def as_stored(plan: RunPlan, stored: StoredModels) -> RunPlan:
    """A new run takes the conditions of the stored runs beside it, so that they can be paired."""
    earlier = [replace(plan, earlier_conditions=changes) for changes in earlier_conditions(plan)]
    earlier = [each for each in earlier if continues(each, alike_runs(each, stored))]
    candidates = [plan, *earlier]
    if stored.has_damaged_runs:
        revisions = plan.loader.checkpoint.earlier_revisions
        candidates += [replace(plan, model_revision=revision) for revision in revisions]
    for candidate in candidates:
        found = stored_run(candidate)
        if found:
            return found
    return earlier[0] if earlier and not alike_runs(plan, stored) else plan
