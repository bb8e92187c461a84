"""Asks `datasets` for one revision of a hub data set, and finds the commit that it really gave."""

import re
from pathlib import Path
from typing import Any
from urllib.parse import quote

from dllm_bench.errors import ConfigError

COMMIT = re.compile(r"[0-9a-f]{40}")


def revision_arguments(source: str, revision: str | None) -> dict[str, str]:
    """The arguments of `load_dataset` that select this revision, online or offline.

    Offline, `datasets` ignores the revision and takes its newest cached copy. So a revision gets a
    cache of its own, unless it is the only commit of this data set in the usual cache.
    """
    from datasets import config
    from datasets.naming import camelcase_to_snakecase

    if revision is None:
        return {}
    cache = Path(config.HF_DATASETS_CACHE)
    owner, slash, name = source.rpartition("/")
    folder = cache / (owner + slash + camelcase_to_snakecase(name)).replace("/", "___")
    cached = {copy.name for copy in folder.glob("*/*/*") if COMMIT.fullmatch(copy.name)}
    if cached != {revision}:
        cache = cache / "revisions" / quote(revision, safe="")
    return {"revision": revision, "cache_dir": str(cache)}


def revision_needs_hub(revision: str) -> ConfigError:
    return ConfigError(
        f"task.revision={revision} names a version of a data set on the hub, but these items do "
        "not come from the hub. Leave it out."
    )


def commit_of(loaded: Any) -> str | None:
    """The hub commit of a loaded split, or of a dictionary of splits. None for local data.

    `datasets` names the folder of each prepared copy after the commit that it was made from.
    """
    splits = loaded.values() if isinstance(loaded, dict) else [loaded]
    for split in splits:
        for file in getattr(split, "cache_files", []):
            folder = Path(file["filename"]).parent.name
            if COMMIT.fullmatch(folder):
                return folder
    return None
