"""Loads a model in two steps, so that every check runs before the weights are read."""

from pkgutil import resolve_name
from typing import Any

from dllm_bench.errors import CheckpointError, ConfigError
from dllm_bench.hashing import digest
from dllm_bench.models.devices import hardware
from dllm_bench.models.families.readers import Reader
from dllm_bench.models.families.table import family_of
from dllm_bench.models.model import Model
from dllm_bench.models.sources.checkpoint import Checkpoint
from dllm_bench.models.spec import ModelSpec


def refuse_other_storage(config: dict[str, Any]) -> None:
    """These keys would make transformers read other weights than those we check and hash."""
    text_config = config.get("text_config")
    for section in (config, text_config if isinstance(text_config, dict) else {}):
        for key in ("quantization_config", "transformers_weights"):
            if section.get(key):
                raise CheckpointError(
                    f"config.json has {key}={section[key]!r}, which is not supported. Weights "
                    "must be unquantised, in model.safetensors or in the shards of its index."
                )


def reader_for(checkpoint: Checkpoint, spec: ModelSpec) -> Reader:
    refuse_other_storage(checkpoint.config)
    # A family's module is imported only when it is needed, since some are slow to import.
    make_reader = resolve_name(f"dllm_bench.models.families.{family_of(checkpoint.config).reader}")
    return make_reader(checkpoint, spec)


class ModelLoader:
    """Reads and checks the config, tokenizer and tensor shapes. `load` reads the weights."""

    def __init__(self, spec: ModelSpec, remote: hardware.Placement | None = None) -> None:
        """`remote` is given when a worker on another machine will load the model."""
        self.spec = spec
        self._remote = remote
        if remote:
            self.devices = remote.devices
            self.dtype = remote.dtype
        else:
            self.devices = tuple(map(hardware.choose_device, spec.device.split("+")))
            self.dtype = hardware.choose_dtype(spec.dtype, self.devices[0])
        self.checkpoint = Checkpoint.locate(spec.source, spec.revision)
        self._reader = reader_for(self.checkpoint, spec)
        self.card = self._reader.card
        if spec.kind not in (None, self.card.kind):
            raise ConfigError(
                f"{spec.source} is a {self.card.kind} model, but this model config is for "
                f"{spec.kind} ones. `dllm-bench list` shows the others."
            )
        if spec.block_length and self.card.kind != "block_causal":
            raise ConfigError(
                f"model.block_length is for block-causal models, and {spec.source} is "
                f"{self.card.kind}. Did you mean decoder.block_length?"
            )
        if len(self.devices) > 1 and not self._reader.can_split:
            raise ConfigError("Only DiffusionGemma can be split over several devices.")
        self.parameters = self._reader.parameters()
        if not remote:
            self._fit_in_memory()
        if self.checkpoint.adapter:
            self._reader.check_adapter(self.checkpoint.adapter)
        if not self.checkpoint.weights.hub_id:
            self._reader.check_weights()

    @property
    def extra_conditions(self) -> dict[str, Any]:
        """What can change an answer or a count besides `checkpoint.revision`; usually nothing."""
        return dict(self._reader.extra_conditions)

    @property
    def fingerprint(self) -> str:
        """Equal on two machines only if they would run the same model."""
        if self.extra_conditions:
            return digest(self.checkpoint.revision, self.extra_conditions)
        return self.checkpoint.revision

    @property
    def is_remote(self) -> bool:
        return self._remote is not None

    @property
    def placement(self) -> hardware.Placement:
        if self._remote:
            return self._remote
        kernels = self._reader.kernels(self.devices, self.dtype)
        name = hardware.devices_name(self.devices)
        return hardware.Placement(self.devices, self.dtype, kernels, name)

    def load(self) -> Model:
        self._reader.check_weights()
        try:
            return self._reader.load(self.devices, self.dtype, self.placement.kernels)
        except (RuntimeError, MemoryError) as error:
            if not hardware.is_out_of_memory(error):
                raise
            raise CheckpointError(
                f"Out of memory while loading {self.spec.source}. "
                "Free some memory, or choose another model.device or a smaller model.dtype."
            ) from None

    def _fit_in_memory(self) -> None:
        """On a CPU, the system would kill the process with no message if the model did not fit."""
        needed = self.parameters * self.dtype.itemsize
        if self._reader.can_split and self.spec.device == "auto":
            self.devices = hardware.enough_gpus(needed) or self.devices
        total = sum(map(hardware.total_memory, set(self.devices)))
        if needed > total:
            remedy = " Try model.dtype=bfloat16." if self.dtype.itemsize > 2 else ""
            raise CheckpointError(
                f"{self.spec.source} needs {needed / 1e9:.1f} GB in {self.dtype}; "
                f"model.device={self.spec.device} has {total / 1e9:.1f} GB.{remedy}"
            )


def is_same_model(loader: ModelLoader, other: ModelSpec) -> bool:
    return loader.checkpoint.matches(other.source, other.revision)
