"""Which files make up a model: its config, its weights, and an adapter if it has one."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path
from typing import Any

from dllm_bench.errors import CheckpointError
from dllm_bench.hashing import digest, hash_files
from dllm_bench.models.sources.adapter import ADAPTER_CONFIG, ADAPTER_WEIGHTS, BASE_KEY, Adapter
from dllm_bench.models.sources.file_hashes import hash_once, sha256_of, sha256_on_hub
from dllm_bench.models.sources.files import BUILTIN_FOLDER as BUILTIN_FOLDER
from dllm_bench.models.sources.files import (
    TOKENIZER_FILES,
    download,
    files_in,
    find_folder,
    hub_listing,
    read_json,
)

WEIGHTS = "model.safetensors"
WEIGHTS_INDEX = "model.safetensors.index.json"
# Never *.py: remote code is neither run nor fetched.
DESCRIPTION_FILES = ["config.json", "generation_config.json", WEIGHTS_INDEX, *TOKENIZER_FILES]
FETCHED_FIRST = [*DESCRIPTION_FILES, ADAPTER_CONFIG, ADAPTER_WEIGHTS]
CONVERSION = (
    'python -c "import glob, torch, safetensors.torch as st; st.save_file('
    "{{name: tensor.contiguous().clone() for file in glob.glob('{stem}*.bin') "
    "for name, tensor in torch.load(file, 'cpu', weights_only=True).items()}}, "
    "'{target}', {{'format': 'pt'}})\""
)


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    hub_id: str | None = None
    base: "Checkpoint | None" = None  # where the weights are, for an adapter that has none

    @classmethod
    def locate(cls, source: str, revision: str | None = None) -> "Checkpoint":
        """Fetch what describes the model; the weights wait until they are needed."""
        found = cls(*find_folder(source, revision, FETCHED_FIRST))
        if found.adapter and found._needs_base(found.adapter):
            return replace(found, base=found._locate_base(found.adapter))
        return found

    @property
    def name(self) -> str:
        return self.hub_id or str(self.folder)

    @property
    def commit(self) -> str | None:
        """The hub commit, which is the name of the snapshot's folder in the hub's cache."""
        return self.folder.name if self.hub_id else None

    @property
    def weights(self) -> "Checkpoint":
        """The checkpoint whose folder holds the shards."""
        return self.base or self

    @property
    def tokenizer_folder(self) -> Path:
        return self.folder if files_in(self.folder, TOKENIZER_FILES) else self.weights.folder

    def file(self, name: str) -> Path:
        """A file in the adapter's folder overrides the base model's."""
        return self.folder / name if (self.folder / name).exists() else self.weights.folder / name

    @cached_property
    def config(self) -> dict[str, Any]:
        return read_json(self.file("config.json"))

    @cached_property
    def adapter(self) -> Adapter | None:
        if not files_in(self.folder, [ADAPTER_CONFIG, ADAPTER_WEIGHTS, "adapter_model.bin"]):
            return None
        if not (self.folder / ADAPTER_CONFIG).is_file():
            raise CheckpointError(
                f"{self.name} holds an adapter's weights, but no {ADAPTER_CONFIG}. "
                "Add that file, or remove the adapter to run the model without it."
            )
        if not (self.folder / ADAPTER_WEIGHTS).is_file():
            raise self._lacks(ADAPTER_WEIGHTS, "adapter_model", ADAPTER_WEIGHTS)
        return Adapter.read(self.folder)

    @cached_property
    def shard_names(self) -> list[str]:
        """As in transformers, a single file comes before an index, which is often a stale one."""
        if self.base:
            return self.base.shard_names
        if not (self.folder / WEIGHTS_INDEX).exists() or self._has(WEIGHTS):
            return [WEIGHTS]
        weight_map = read_json(self.folder / WEIGHTS_INDEX).get("weight_map")
        if not isinstance(weight_map, dict) or not weight_map:
            raise CheckpointError(f"{self.folder / WEIGHTS_INDEX} has no weight_map.")
        return sorted(set(weight_map.values()))

    def shards(self) -> list[Path]:
        """The weight files, downloaded if need be."""
        if self.base:
            return self.base.shards()
        paths = [self.folder / name for name in self.shard_names]
        if self.hub_id and not all(path.exists() for path in paths):
            download(self.hub_id, self.commit, self.shard_names)
        for path in paths:
            if not path.is_file():
                raise self._lacks(path.name, "pytorch_model", WEIGHTS)
        return paths

    @cached_property
    def revision(self) -> str:
        """A hash of the config, tokenizer and weights, wherever they are kept."""
        described = {
            path.name: sha256_of(path) for path in files_in(self.folder, DESCRIPTION_FILES)
        }
        shard_hashes = []
        if not self.base:
            shard_hashes = self._known_hashes() or [sha256_of(path) for path in self.shards()]
        folder_hash = digest(described, shard_hashes)[:32]
        if not self.adapter:
            return folder_hash
        base_hash = self.base.revision if self.base else None
        return digest(folder_hash, self.adapter.content_hash(), base_hash)[:32]

    def matches(self, source: str, revision: str | None = None) -> bool:
        """Whether another folder or hub commit has this content. Its weights are not fetched."""
        try:
            return Checkpoint.locate(source, revision)._is_copy_of(self)
        except CheckpointError:
            return False

    @property
    def has_unused_index(self) -> bool:
        return (self.folder / WEIGHTS_INDEX).exists() and self.shard_names == [WEIGHTS]

    @cached_property
    def files_hash(self) -> str:
        """One hash over the bytes of the description files and then of the weights."""
        paths = files_in(self.folder, DESCRIPTION_FILES) + self.shards()
        return hash_once("xxh3", paths, lambda: hash_files(paths))

    @cached_property
    def equal_commits(self) -> list[str]:
        """The commits of this hub model that have its content."""
        # The hub's cache has a folder for each commit that was ever used on this machine.
        others = (Checkpoint(path, self.hub_id) for path in sorted(self.folder.parent.iterdir()))
        return [other.folder.name for other in others if other._is_copy_of(self)]

    def _is_copy_of(self, other: "Checkpoint") -> bool:
        """Downloads nothing."""
        try:
            return self == other or (bool(self._known_hashes()) and self.revision == other.revision)
        except CheckpointError:
            return False

    def _known_hashes(self) -> list[str]:
        """The SHA-256 of every shard, or nothing if that would take a download."""

        def known(name: str) -> str | None:
            if (self.folder / name).is_file():
                return sha256_of(self.folder / name)
            return sha256_on_hub(self.hub_id, self.folder.name, name) if self.hub_id else None

        with ThreadPoolExecutor() as threads:
            hashes = [*filter(None, threads.map(known, self.shard_names))]
        return hashes if len(hashes) == len(self.shard_names) else []

    @cached_property
    def _names_on_hub(self) -> list[str]:
        return [*hub_listing(self.hub_id, self.folder.name)] if self.hub_id else []

    def _has(self, pattern: str) -> bool:
        return bool(files_in(self.folder, [pattern])) or any(
            fnmatch(name, pattern) for name in self._names_on_hub
        )

    def _lacks(self, name: str, pickle_stem: str, converted: str) -> CheckpointError:
        message = f"{self.name} lacks {name} (weights are read from safetensors files only)."
        if self._has(f"{pickle_stem}*.bin"):
            command = CONVERSION.format(stem=pickle_stem, target=converted)
            where = "a downloaded copy" if self.hub_id else "that folder"
            message += f" To convert its {pickle_stem}.bin, run this in {where}: {command}"
        return CheckpointError(message)

    def _needs_base(self, adapter: Adapter) -> bool:
        # As in transformers: on the hub, weights beside an adapter are often merged already.
        if self.hub_id and adapter.base_name:
            return adapter.base_name != self.hub_id
        return not any(map(self._has, [WEIGHTS, WEIGHTS_INDEX, "model-*", "pytorch_model*.bin"]))

    def _locate_base(self, adapter: Adapter) -> "Checkpoint":
        source = adapter.base_name
        if not source:
            raise CheckpointError(
                f"{self.name} is a LoRA adapter that names no base model. "
                f"Set {BASE_KEY} in its {ADAPTER_CONFIG} to a folder or a hub id."
            )
        if not Path(source).expanduser().is_dir() and (self.folder / source).is_dir():
            source = str(self.folder / source)
        try:
            base = Checkpoint(*find_folder(source, adapter.base_revision, FETCHED_FIRST, BASE_KEY))
            if base.adapter:
                raise CheckpointError("It holds an adapter too; merge that one into it first.")
            read_json(base.folder / "config.json")
        except CheckpointError as error:
            raise CheckpointError(
                f"{self.name} is a LoRA adapter, and its base model {source} cannot be used. "
                f"{error} The base is named by {BASE_KEY} in {ADAPTER_CONFIG}."
            ) from None
        return base
