"""Merges a LoRA adapter into a network's weights, in place, with PEFT's own code."""

import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from peft.tuners.lora import LoraLayer
from safetensors.torch import load_file
from torch import Tensor, nn

from dllm_bench.errors import CheckpointError, first_line
from dllm_bench.models.devices.hardware import is_out_of_memory
from dllm_bench.models.families.formats import Format, checkpoint_tensors
from dllm_bench.models.families.weights import check_complete, check_stored, stored_tensors
from dllm_bench.models.networks.transformer import Transformer
from dllm_bench.models.sources.adapter import Adapter

PEFT_PREFIX = "base_model.model."


class CheckpointModules(nn.Module):
    """Our fused parameters as the modules that an adapter was trained on. They share memory."""

    def __init__(self, network: Transformer, format: Format) -> None:
        super().__init__()
        self._names = format.outer_names
        self._views = checkpoint_tensors(network, format)
        for name, view in self._views.items():
            path, _, kind = name.rpartition(".")
            setattr(self._module_for(path), kind, nn.Parameter(view, requires_grad=False))

    def get_input_embeddings(self) -> nn.Module:
        return self.get_submodule(self._names["embedding"])

    def get_output_embeddings(self) -> nn.Module:
        return self.get_submodule(self._names["head"])

    def write_back(self) -> None:
        """Copies back the `modules_to_save`, which PEFT replaces instead of changing in place."""
        for name, view in self._views.items():
            merged = self.get_parameter(name)
            if merged.data_ptr() != view.data_ptr():
                view.copy_(merged.data)

    def _module_for(self, path: str) -> nn.Module:
        *parents, leaf = path.split(".")
        parent: nn.Module = self
        for name in parents:
            if not hasattr(parent, name):
                parent.add_module(name, nn.Module())
            parent = parent.get_submodule(name)
        if not hasattr(parent, leaf):
            parent.add_module(leaf, self._empty_module(path))
        return parent.get_submodule(leaf)

    def _empty_module(self, path: str) -> nn.Module:
        shape = self._views[f"{path}.weight"].shape
        if f"{path}.expert_bias" in self._views:
            return nn.Module()  # the makers' router is no linear layer, so all-linear leaves it out
        if len(shape) == 1:
            return nn.RMSNorm(shape[0], device="meta")
        if path == self._names["embedding"]:
            return nn.Embedding(shape[0], shape[1], device="meta")
        return nn.Linear(shape[1], shape[0], bias=False, device="meta")


def check_adapter(adapter: Adapter, empty_module: nn.Module) -> None:
    """Tries the merge on the meta device, since PEFT silently skips a tensor that has no place."""
    file = adapter.weights_file
    stored = {with_prefix(name): header for name, header in stored_tensors(file).items()}
    with peft_errors(adapter), torch.device("meta"):
        wrapped = wrap(adapter, empty_module)
        needed = get_peft_model_state_dict(wrapped, save_embedding_layers=False)
        # Beside its own tensors, PEFT saves the embeddings that an adapter targets.
        places: dict[str, Tensor] = wrapped.state_dict() | needed
        wrapped.merge_and_unload()
    check_stored(file, stored, places)
    check_complete(file, stored, needed)


def merge_adapter(adapter: Adapter, module: nn.Module) -> None:
    """The adapter must have passed `check_adapter`."""
    stored = load_file(adapter.weights_file)
    tensors = {with_prefix(name): weight for name, weight in stored.items()}
    with peft_errors(adapter):
        wrapped = wrap(adapter, module)
        set_peft_model_state_dict(wrapped, tensors)
        untie_adapted_weights(wrapped)
        wrapped.merge_and_unload()
    module.eval().requires_grad_(False)


def merge_into_transformer(adapter: Adapter, network: Transformer, format: Format) -> None:
    modules = CheckpointModules(network, format)
    merge_adapter(adapter, modules)
    modules.write_back()


def with_prefix(name: str) -> str:
    """transformers can save an adapter without PEFT's prefix."""
    return PEFT_PREFIX + name.removeprefix(PEFT_PREFIX)


def wrap(adapter: Adapter, module: Any) -> Any:
    config = LoraConfig(**adapter.settings)
    if config.target_modules == "all-linear":
        # PEFT leaves out the output layer only in transformers' own classes.
        head = module.get_output_embeddings()
        config.target_modules = [
            name
            for name, layer in module.named_modules()
            if isinstance(layer, nn.Linear) and layer is not head
        ]
    return get_peft_model(module, config)


def untie_adapted_weights(wrapped: nn.Module) -> None:
    """An adapter on tied embeddings did not affect the output layer in training, so untie them."""
    uses = Counter(id(weight) for _, weight in wrapped.named_parameters(remove_duplicate=False))
    for layer in wrapped.modules():
        if isinstance(layer, LoraLayer):
            base: Any = layer.get_base_layer()
            if uses[id(base.weight)] > 1:
                base.weight = nn.Parameter(base.weight.data.clone(), requires_grad=False)


@contextmanager
def peft_errors(adapter: Adapter) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="peft")  # advice on training and saving
            yield
    except Exception as error:  # PEFT raises many exception classes for a bad setting
        if is_out_of_memory(error):
            raise
        raise CheckpointError(
            f"Cannot merge the adapter in {adapter.folder}: {first_line(error)}"
        ) from None
