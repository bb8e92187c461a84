"""Routers on disk: safetensors whose header says what they were trained for."""

import json
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import nn

from dllm_bench.errors import CheckpointError, first_line
from dllm_bench.hashing import hash_files
from dllm_bench.locations import user_cache
from dllm_bench.models.card import ModelCard
from dllm_bench.models.sources.checkpoint import BUILTIN_FOLDER
from dllm_bench.routers.networks import NETWORKS
from dllm_bench.store.jsonl import replace_file

FORMAT_VERSION = 1
HEADER_KEY = "dllm_bench"


def default_folder(card: ModelCard) -> Path:
    """Named by the model's revision, or by an earlier one if routers are stored under that."""
    root, checkpoint = user_cache() / "routers", card.checkpoint
    if (own := root / checkpoint.revision).exists() or not root.exists():
        return own
    return next(filter(Path.exists, (root / name for name in checkpoint.earlier_revisions)), own)


def router_path(folder: Path, kind: str, length: int) -> Path:
    return folder / f"{kind}-{length}.safetensors"


def save_router(path: Path, network: nn.Module, header: dict[str, Any]) -> None:
    metadata = {HEADER_KEY: json.dumps({"format_version": FORMAT_VERSION, **header})}
    replace_file(path, save(network.state_dict(), metadata))


@dataclass(frozen=True)
class StoredRouter:
    path: Path
    header: dict[str, Any]

    @classmethod
    def open(cls, path: Path) -> "StoredRouter":
        try:
            with safe_open(path, "pt") as file:
                header = json.loads(file.metadata()[HEADER_KEY])
            version = header["format_version"]
        except (SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
            raise CheckpointError(f"{path} is not a whole router ({first_line(error)}).") from None
        if version != FORMAT_VERSION:
            raise CheckpointError(
                f"{path} has format version {version}; this release reads {FORMAT_VERSION}."
            )
        return cls(path, header)

    @property
    def content_hash(self) -> str:
        return hash_files([self.path])

    def load(self) -> nn.Module:
        try:
            network = NETWORKS[self.header["kind"]](**self.header["sizes"])
            network.load_state_dict(load_file(self.path))
        except (RuntimeError, KeyError, TypeError) as error:
            raise CheckpointError(f"{self.path} is damaged ({first_line(error)}).") from None
        return network.eval().requires_grad_(False)


def model_overrides(card: ModelCard) -> str:
    """The command-line arguments that select this model."""
    checkpoint = card.checkpoint
    if checkpoint.folder.parent == BUILTIN_FOLDER:
        return f"model={checkpoint.folder.name}"
    source = checkpoint.hub_id or str(checkpoint.folder.resolve())
    overrides = f"model={shlex.quote(source)}"
    return f"{overrides} model.chat_template={str(card.codec.uses_chat_template).lower()}"


def find_router(
    kind: str, folder: str | None, card: ModelCard, length: int, block_length: int | None = None
) -> StoredRouter:
    """Looks in `folder` if it is given; otherwise in the user's cache, then in the checkpoint."""
    checkpoint = card.checkpoint
    command = f"dllm-bench train-routers {model_overrides(card)} gen_length={length}"
    command += f" routers.block_length={block_length}" if block_length else ""
    command += f" output_dir={shlex.quote(folder)}" if folder else ""
    usual = [default_folder(card), checkpoint.folder / "routers"]
    folders = [Path(folder).expanduser()] if folder else usual
    paths = [router_path(candidate, kind, length) for candidate in folders]
    try:
        if not (path := next(filter(Path.exists, paths), None)):
            raise CheckpointError(f"There is no trained {kind} router at {paths[0]}.")
        router = StoredRouter.open(path)
        wanted = {"kind": kind, "model_revision": checkpoint.revision, "length": length}
        wanted |= {"block_length": block_length} if block_length else {}
        revision = router.header.get("model_revision")
        if revision != checkpoint.revision and revision in checkpoint.earlier_revisions:
            wanted["model_revision"] = revision
        for key, value in wanted.items():
            if (found := router.header.get(key)) != value:
                raise CheckpointError(f"{path} was trained for {key} {found}, and not {value}.")
    except CheckpointError as error:
        raise CheckpointError(f"{error} Train one with `{command}`.") from None
    return router
