"""A LoRA adapter as PEFT saves it: its files, and the settings that can be merged."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dllm_bench.errors import CheckpointError
from dllm_bench.hashing import digest, hash_files
from dllm_bench.models.sources.files import read_json

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
BASE_KEY = "base_model_name_or_path"
MERGE_KEYS = {
    *("r", "lora_alpha", "rank_pattern", "alpha_pattern", "use_rslora", "use_dora"),
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern"),
    *("modules_to_save", "trainable_token_indices", "ensure_weight_tying"),
    *("bias", "lora_bias", "fan_in_fan_out"),
}
# These describe the training or the file, or belong to a setting that is refused when it is on.
INERT_KEYS = {
    *("peft_type", "peft_version", "task_type", "auto_mapping", "inference_mode"),
    *(BASE_KEY, "revision", "lora_dropout", "eva_config", "runtime_config"),
    *("megatron_core", "qalora_group_size"),
}
# Other initialisations, such as PiSSA and LoftQ, change the base weights before training.
PLAIN_INITIALISATIONS = (True, False, "gaussian", "eva", "orthogonal")


@dataclass(frozen=True)
class Adapter:
    folder: Path
    settings: dict[str, Any]  # arguments of PEFT's LoraConfig
    base_name: str | None
    base_revision: str | None

    @classmethod
    def read(cls, folder: Path) -> "Adapter":
        """PEFT ignores config keys that it does not know, so they are refused here if set."""
        path = folder / ADAPTER_CONFIG
        config = read_json(path)
        refused = [key for key in config if config[key] and key not in MERGE_KEYS | INERT_KEYS]
        if config.get("init_lora_weights") in PLAIN_INITIALISATIONS:
            refused = [key for key in refused if key != "init_lora_weights"]
        if config.get("peft_type") != "LORA":
            refused = ["peft_type"]
        if refused:
            raise CheckpointError(
                f"{path} has {refused[0]}={config.get(refused[0])!r}, which cannot be merged "
                "here. Merge the adapter with PEFT's merge_and_unload(), and save the model "
                "in a new folder."
            )
        settings = {key: config[key] for key in MERGE_KEYS if config.get(key) is not None}
        base = config.get(BASE_KEY)
        return cls(folder, settings, str(base) if base else None, config.get("revision"))

    @property
    def weights_file(self) -> Path:
        return self.folder / ADAPTER_WEIGHTS

    def content_hash(self) -> str:
        """A hash of the merge settings and the weights. The base model's path is left out."""
        return digest(self.settings, hash_files([self.weights_file]))
