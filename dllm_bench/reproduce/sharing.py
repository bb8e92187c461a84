"""Lets tables share a run, so that it is decoded once however many cells it fills."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from dllm_bench.errors import StorageError
from dllm_bench.hashing import digest
from dllm_bench.runs.plan import Planner
from dllm_bench.runs.run_plan import RunPlan
from dllm_bench.store.folder import MANIFEST, RunFolder


def work_key(identity: dict[str, Any]) -> str:
    """Two protocols that set the same values give the same answers, so the name is left out."""
    return digest(identity | {"conditions": identity["conditions"] | {"protocol": None}})


class SharedRuns:
    def __init__(self, root: Path, planner: Planner) -> None:
        self._planner = planner
        self._homes: dict[str, tuple[Path, str]] = {}  # each run's output_dir and protocol
        for file in sorted(root.glob(f"runs/*/*/{MANIFEST}")):
            with suppress(StorageError):
                manifest = RunFolder(file.parent).manifest
                home = file.parents[1], manifest["names"]["protocol"]
                self._homes.setdefault(work_key(manifest["identity"]), home)

    def share(self, plan: RunPlan) -> RunPlan:
        """The plan of the equal run that is stored or was planned first; else `plan` itself."""
        planned_home = plan.path.parent, plan.spec.names["protocol"]
        folder, protocol = self._homes.setdefault(work_key(plan.identity), planned_home)
        if (folder, protocol) == planned_home or plan.path.exists():
            return plan
        settings = plan.spec.settings.model_copy(update={"output_dir": str(folder)})
        names = plan.spec.names | {"protocol": protocol}
        return self._planner.plan(replace(plan.spec, names=names, settings=settings))
