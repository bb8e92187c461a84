"""Finds a model's or a tokenizer's files, in a folder or on the hub."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from huggingface_hub import RepoFile, list_repo_tree, snapshot_download
from huggingface_hub.errors import HFValidationError, RepositoryNotFoundError, RevisionNotFoundError
from huggingface_hub.utils import httpx, validate_repo_id

from dllm_bench.errors import CheckpointError, first_line
from dllm_bench.full_disk import refuse_full_disk
from dllm_bench.models.sources.pins import default_revision

BUILTIN_PREFIX = "builtin:"
BUILTIN_FOLDER = Path(__file__).parents[2] / "checkpoints"
TOKENIZER_FILES = [
    "tokenizer*",
    "added_tokens.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "vocab.*",
    "merges.txt",
    "*.model",
]


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        message = f"{path.parent} is not a checkpoint: it has no {path.name}."
        raise CheckpointError(message) from None
    except (OSError, ValueError) as error:
        raise CheckpointError(f"Cannot read {path}: {first_line(error)}") from None
    if not isinstance(content, dict):
        raise CheckpointError(f"{path} does not hold a JSON object.")
    return content


def files_in(folder: Path, patterns: Iterable[str]) -> list[Path]:
    return sorted({path for pattern in patterns for path in folder.glob(pattern) if path.is_file()})


def download(
    hub_id: str, revision: str | None, files: list[str], option: str = "model.source"
) -> Path:
    try:
        return Path(snapshot_download(hub_id, revision=revision, allow_patterns=files))
    except RevisionNotFoundError:
        raise CheckpointError(
            f"The hub has no revision '{revision}' of {hub_id}. model.revision=main is its newest."
        ) from None
    except RepositoryNotFoundError:
        raise CheckpointError(
            f"'{hub_id}' is not a folder here, and the hub has no such model that you can access. "
            "Check the name; a private or gated model needs `hf auth login`."
        ) from None
    except Exception as error:  # the hub client passes on its HTTP library's errors as they come
        refuse_full_disk(error, hub_id)
        raise CheckpointError(
            f"Cannot fetch {hub_id} from the Hugging Face hub ({first_line(error)}). "
            "Check the connection, run `dllm-bench fetch` on a machine that has one, or pass a "
            f"local copy as {option}=FOLDER."
        ) from None


def hub_listing(hub_id: str, commit: str) -> dict[str, str | None]:
    """Each file's name, with its SHA-256 if it is a large one.

    Empty when the hub is out of reach, so that a cached model still loads.
    """
    try:
        entries = [*list_repo_tree(hub_id, revision=commit)]
    except (httpx.HTTPError, ConnectionError):  # the second is the offline mode's
        return {}
    listed = (entry for entry in entries if isinstance(entry, RepoFile))
    return {file.path: file.lfs.sha256 if file.lfs else None for file in listed}


def find_folder(
    source: str, revision: str | None, files: list[str], option: str = "model.source"
) -> tuple[Path, str | None]:
    """The folder that `source` names, and its hub id if `files` were fetched into it."""
    if source.startswith(BUILTIN_PREFIX):
        return BUILTIN_FOLDER / source.removeprefix(BUILTIN_PREFIX), None
    path = Path(source).expanduser()
    if path.is_dir():
        return path, None
    if path.is_file():
        raise CheckpointError(f"{source} is a file; give the checkpoint's folder as {option}.")
    try:
        validate_repo_id(source)
    except HFValidationError:
        raise CheckpointError(
            f"The checkpoint folder {source} does not exist ({option})."
        ) from None
    return download(source, revision or default_revision(source), files, option), source
