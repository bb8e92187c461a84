"""Reads a DiffusionGemma checkpoint into transformers' own class, for text only."""

from copy import deepcopy
from typing import Any

import torch
from transformers import DiffusionGemmaConfig, DiffusionGemmaForBlockDiffusion

from dllm_bench.errors import CheckpointError, first_line
from dllm_bench.models.card import UniformCard
from dllm_bench.models.families.readers import Devices, Reader
from dllm_bench.models.families.stock import load_stock_model
from dllm_bench.models.model import Model, UniformModel
from dllm_bench.models.networks.gemma_network import GemmaNetwork
from dllm_bench.models.sources.checkpoint import Checkpoint
from dllm_bench.models.sources.files import read_json
from dllm_bench.models.spec import ModelSpec
from dllm_bench.models.static.gemma import StaticGemma

# transformers' defaults, for whatever a checkpoint's generation config leaves out.
SAMPLER_DEFAULTS = {
    "max_denoising_steps": 48,
    "t_min": 0.4,
    "t_max": 0.8,
    "entropy_bound": 0.1,
    "stability_threshold": 1,
    "confidence_threshold": 0.005,
}


def text_only_config(stored: dict[str, Any]) -> Any:
    """Gives the vision tower zero layers; a missing vision config would build the default tower."""
    vision = {"model_type": "gemma4_vision", **(stored.get("vision_config") or {})}
    changes = {"vision_config": vision | {"num_hidden_layers": 0}}
    try:
        config = DiffusionGemmaConfig.from_dict(deepcopy(stored) | changes)
    except Exception as error:  # its validators raise classes of their own
        raise CheckpointError(f"Bad DiffusionGemma config: {first_line(error)}") from None
    # The stored config could name a kernel that transformers would download from the hub.
    config._attn_implementation = None
    config._experts_implementation = None
    return config


def experts_implementation(dtype: torch.dtype) -> str:
    """By default, transformers chooses by an estimate of speed, and so by the size of each pass.

    A small model would then be tested on another kernel than the real one runs.
    """
    return "eager" if dtype == torch.float64 else "grouped_mm"  # which has no float64


def device_map(module: Any, devices: Devices) -> dict[str, torch.device]:
    """Splits the layers evenly. Encoder and decoder layers that share weights share a device."""
    if len(devices) == 1:
        return {"": devices[0]}
    stacks = {"model.encoder.language_model", "model.decoder"}
    parents = {"", "model", "model.encoder", *stacks}
    layers = module.config.text_config.num_hidden_layers
    placed = {}
    for name, _ in module.named_modules(remove_duplicate=False):
        parent, _, last = name.rpartition(".")
        if parent.removesuffix(".layers") in stacks and last.isdigit():
            placed[name] = devices[int(last) * len(devices) // layers]
        elif parent in parents and name not in parents and last != "layers":
            placed[name] = devices[0]
    return placed


class GemmaReader(Reader):
    can_split = True
    card: UniformCard

    def __init__(self, checkpoint: Checkpoint, spec: ModelSpec) -> None:
        super().__init__(checkpoint, spec)
        if checkpoint.adapter:
            raise CheckpointError(
                f"{spec.source} holds a LoRA adapter, which is not supported for DiffusionGemma: "
                "its encoder and decoder share their weights, so merging into one changes both. "
                "Give a folder of full weights, without adapter_config.json."
            )
        self._config = text_only_config(checkpoint.config)
        text = self._config.text_config
        if text.use_bidirectional_attention == "all":
            raise CheckpointError("use_bidirectional_attention='all' is not implemented.")
        generation = read_json(checkpoint.folder / "generation_config.json")
        generation |= generation.get("sampler_config") or {}
        end_ids = generation.get("eos_token_id")
        if end_ids in (None, []):
            raise CheckpointError(f"generation_config.json of {spec.source} has no eos_token_id.")
        given = {
            key: generation[key] for key in SAMPLER_DEFAULTS if generation.get(key) is not None
        }
        self.card = UniformCard(
            checkpoint,
            self.codec(stock_model=True, vocabulary=text.vocab_size),
            vocabulary=text.vocab_size,
            end_ids=tuple(end_ids) if isinstance(end_ids, list) else (end_ids,),
            context_length=text.max_position_embeddings,
            sampler=SAMPLER_DEFAULTS | given | {"canvas_length": self._config.canvas_length},
        )

    def empty_module(self) -> Any:
        with torch.device("meta"):
            return DiffusionGemmaForBlockDiffusion(deepcopy(self._config))

    def parameters(self) -> int:
        return sum(weight.numel() for weight in self.empty_module().parameters())

    def load(self, devices: Devices, dtype: torch.dtype, kernels: str) -> Model:
        module = load_stock_model(
            DiffusionGemmaForBlockDiffusion,
            self.checkpoint.folder,
            config=deepcopy(self._config),
            dtype=dtype,
            device_map=device_map(self.empty_module(), devices),
            experts_implementation=experts_implementation(dtype),
        )
        network = StaticGemma.checked(module) if kernels == "static" else GemmaNetwork(module)
        return UniformModel(self.card, devices, dtype, network)
