"""Finds a checkpoint's files, in a folder or on the hub."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from huggingface_hub.errors import HFValidationError, RepositoryNotFoundError, RevisionNotFoundError
from huggingface_hub.utils import validate_repo_id

from dllm_bench.errors import CheckpointError, first_line
from dllm_bench.hashing import hash_files

BUILTIN_PREFIX = "builtin:"
BUILTIN_FOLDER = Path(__file__).parent.parent / "checkpoints"
WEIGHTS, WEIGHTS_INDEX = "model.safetensors", "model.safetensors.index.json"
# Never *.py: remote code is neither run nor fetched.
DESCRIPTION_FILES = [
    "config.json",
    "generation_config.json",
    WEIGHTS_INDEX,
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
        raise CheckpointError(
            f"{path.parent} is not a checkpoint: it has no {path.name}."
        ) from None
    except (OSError, ValueError) as error:
        raise CheckpointError(f"Cannot read {path}: {first_line(error)}") from None
    if not isinstance(content, dict):
        raise CheckpointError(f"{path} does not hold a JSON object.")
    return content


def download(hub_id: str, revision: str | None, files: list[str]) -> Path:
    try:
        return Path(snapshot_download(hub_id, revision=revision, allow_patterns=files))
    except RevisionNotFoundError:
        raise CheckpointError(f"The hub has no revision '{revision}' of {hub_id}.") from None
    except RepositoryNotFoundError:
        raise CheckpointError(
            f"'{hub_id}' is not a folder here, and the hub has no such model open to you. "
            "Check the name; a private or gated model needs `hf auth login`."
        ) from None
    except Exception as error:  # the hub client passes on its HTTP library's errors as they come
        raise CheckpointError(
            f"Cannot fetch {hub_id} from the Hugging Face hub ({first_line(error)}). "
            "Check the connection, or pass a local copy as model.source=FOLDER."
        ) from None


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    hub_id: str | None = None

    @classmethod
    def locate(cls, source: str, revision: str | None = None) -> "Checkpoint":
        """Fetch what describes the model; the weights wait until they are needed."""
        if source.startswith(BUILTIN_PREFIX):
            return cls(BUILTIN_FOLDER / source.removeprefix(BUILTIN_PREFIX))
        path = Path(source).expanduser()
        if path.is_dir():
            return cls(path)
        if path.is_file():
            raise CheckpointError(f"{source} is a file; give the checkpoint's folder.")
        try:
            validate_repo_id(source)
        except HFValidationError:
            raise CheckpointError(f"The checkpoint folder {source} does not exist.") from None
        return cls(download(source, revision, DESCRIPTION_FILES), source)

    @cached_property
    def config(self) -> dict[str, Any]:
        return read_json(self.folder / "config.json")

    @cached_property
    def shard_names(self) -> list[str]:
        if not (self.folder / WEIGHTS_INDEX).exists():
            return [WEIGHTS]
        weight_map = read_json(self.folder / WEIGHTS_INDEX).get("weight_map")
        if not isinstance(weight_map, dict) or not weight_map:
            raise CheckpointError(f"{self.folder / WEIGHTS_INDEX} has no weight_map.")
        return sorted(set(weight_map.values()))

    def shards(self) -> list[Path]:
        """The weight files, downloaded if need be."""
        paths = [self.folder / name for name in self.shard_names]
        if self.hub_id and not all(path.exists() for path in paths):
            download(self.hub_id, self.revision, self.shard_names)
        for path in paths:
            if not path.is_file():
                raise CheckpointError(
                    f"{self.hub_id or self.folder} lacks {path.name} "
                    "(weights are read from safetensors files only)."
                )
        return paths

    @cached_property
    def revision(self) -> str:
        """The hub's commit, or a hash of a folder's config, tokenizer and weights."""
        if self.hub_id:
            return self.folder.name
        described = {path for pattern in DESCRIPTION_FILES for path in self.folder.glob(pattern)}
        return hash_files(sorted(filter(Path.is_file, described)) + self.shards())
