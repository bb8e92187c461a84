"""Finds the run, and the item, that an argument names."""

from collections.abc import Collection
from pathlib import Path

from dllm_bench.errors import ConfigError, unknown
from dllm_bench.report.tables.markup import visible
from dllm_bench.store.folder import MANIFEST, RunFolder, find_runs

MAX_RUNS_NAMED = 3  # in an error message


def one_run(path: Path) -> RunFolder:
    """A run's folder, its run.json, or a folder that holds only one run."""
    path = path.expanduser()
    runs = find_runs(path.parent if path.name == MANIFEST else path)
    if len(runs) > 1:
        names = ", ".join(str(run.path) for run in runs[:MAX_RUNS_NAMED])
        raise ConfigError(f"{path} holds {len(runs)} runs. Name one, such as {names}.")
    runs[0].manifest  # noqa: B018  # reading it raises if the run is damaged
    return runs[0]


def check_item(id: str, ids: Collection[str]) -> None:
    if id not in ids:
        raise unknown("item", id, map(visible, ids))
