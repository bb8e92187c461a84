"""Lets the engine drive any Hugging Face masked LM."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoConfig, AutoModelForMaskedLM
from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

from dllm_bench.errors import CheckpointError, DecodeError, first_line
from dllm_bench.models.families.stock import load_stock_model
from dllm_bench.models.flops import MaskedLMFlops
from dllm_bench.models.segment import Segment


def is_masked_lm(model_type: object) -> bool:
    return str(model_type) in MODEL_FOR_MASKED_LM_MAPPING_NAMES


def empty_masked_lm(config_file: Path) -> torch.nn.Module:
    """The model on the meta device, where it takes no memory."""
    try:
        config = AutoConfig.from_pretrained(config_file, trust_remote_code=False)
        with torch.device("meta"):
            # A config's attn_implementation may name a kernel that is downloaded and run.
            return AutoModelForMaskedLM.from_config(
                config, trust_remote_code=False, attn_implementation=None
            )
    except Exception as error:  # its validators raise classes of their own
        raise CheckpointError(f"Cannot use {config_file}: {first_line(error)}") from None


class MaskedLM:
    def __init__(
        self, folder: Path, device: torch.device, dtype: torch.dtype, name: str = ""
    ) -> None:
        self.module = load_stock_model(AutoModelForMaskedLM, folder, name, dtype=dtype).to(device)
        self._device = device
        self.flops = MaskedLMFlops(self)

    def __call__(self, segments: Sequence[Segment]) -> Tensor:
        sequences = [torch.from_numpy(segment.tokens) for segment in segments]
        padding = getattr(self.module.config, "pad_token_id", None) or 0
        tokens = pad_sequence(sequences, batch_first=True, padding_value=padding)
        attended = pad_sequence([torch.ones_like(ids) for ids in sequences], batch_first=True)
        width = tokens.shape[1]
        flat_rows = [segment.rows + index * width for index, segment in enumerate(segments)]
        rows = torch.cat([*map(torch.from_numpy, flat_rows)]).to(self._device)

        def wanted(hidden: Tensor) -> Tensor:
            return hidden.flatten(0, 1)[rows]

        # The output layer gets the wanted rows only, in every model that calls it as a module.
        head = self.module.get_output_embeddings() or torch.nn.Identity()
        with head.register_forward_pre_hook(lambda _, inputs: wanted(inputs[0])):
            logits = self.module(
                input_ids=tokens.to(self._device), attention_mask=attended.to(self._device)
            ).logits
        return wanted(logits) if logits.ndim == 3 else logits

    def new_cache(self, length: int) -> Tensor:
        raise DecodeError("A Hugging Face masked LM has no key-value cache.")

    def token_embeddings(self) -> Tensor:
        return self.module.get_input_embeddings().weight
