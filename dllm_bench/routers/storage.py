"""Routers on disk: safetensors whose header says what they were trained for."""

import json
import shlex
from collections.abc import Iterable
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
from dllm_bench.store.migration import earlier_revisions

FORMAT_VERSION = 1
HEADER_KEY = "dllm_bench"


def default_folder(card: ModelCard) -> Path:
    """Named by the model's revision, or by an earlier one if routers are stored under that."""
    root = user_cache() / "routers"
    current = root / card.checkpoint.revision
    if current.exists() or not root.exists():
        return current
    earlier = [root / revision for revision in earlier_revisions(card.checkpoint)]
    return next((folder for folder in earlier if folder.exists()), current)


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


def provisional_share(routers: Iterable[object]) -> float | None:
    """The least share of its recipe that one of `routers` has had. None if all are finished."""
    headers = [router.header for router in routers if isinstance(router, StoredRouter)]
    shares = [header["provisional"] for header in headers if "provisional" in header]
    return min(shares, default=None)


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
    if folder:
        folders = [Path(folder).expanduser()]
    else:
        folders = [default_folder(card), card.checkpoint.folder / "routers"]
    paths = [router_path(candidate, kind, length) for candidate in folders]
    wanted: dict[str, Any] = {"kind": kind, "length": length}
    if block_length:
        wanted["block_length"] = block_length
    try:
        router = first_router(paths, kind)
        check_header(router, card, wanted)
    except CheckpointError as error:
        command = training_command(card, folder, length, block_length)
        raise CheckpointError(f"{error} Train one with `{command}`.") from None
    return router


def first_router(paths: list[Path], kind: str) -> StoredRouter:
    for path in paths:
        if path.exists():
            return StoredRouter.open(path)
    raise CheckpointError(f"There is no trained {kind} router at {paths[0]}.")


def check_header(router: StoredRouter, card: ModelCard, wanted: dict[str, Any]) -> None:
    checkpoint = card.checkpoint
    revision = router.header.get("model_revision")
    if revision != checkpoint.revision and revision not in earlier_revisions(checkpoint):
        wanted = {"model_revision": checkpoint.revision} | wanted
    differing = [key for key in wanted if router.header.get(key) != wanted[key]]
    if differing:
        key = differing[0]
        raise CheckpointError(
            f"{router.path} was trained for {key} {router.header.get(key)}, and not {wanted[key]}."
        )


def training_command(
    card: ModelCard, folder: str | None, length: int, block_length: int | None
) -> str:
    words = ["dllm-bench train-routers", model_overrides(card), f"gen_length={length}"]
    if block_length:
        words.append(f"routers.block_length={block_length}")
    if folder:
        words.append(f"output_dir={shlex.quote(folder)}")
    return " ".join(words)
