"""A masked diffusion model: what is known before its weights load, and the loaded whole."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from dllm_bench.errors import ConfigError
from dllm_bench.models.codec import Codec
from dllm_bench.models.segment import Network, Segment


@dataclass(frozen=True)
class ModelCard:
    codec: Codec
    vocabulary: int
    mask_id: int
    end_ids: tuple[int, ...]  # the first also fills a canvas that stopped early
    shift: int  # position i is read from output i - shift
    context_length: int
    has_cache: bool

    def check_fit(self, prompt_ids: Sequence[int], gen_length: int, what: str) -> None:
        if len(prompt_ids) + gen_length > self.context_length:
            raise ConfigError(
                f"{what} has {len(prompt_ids)} tokens; with gen_length={gen_length} that exceeds "
                f"the model's context of {self.context_length}. Lower gen_length or shorten it."
            )
        if not prompt_ids:
            raise ConfigError(f"{what} has no tokens.")
        if stray := [each for each in prompt_ids if not 0 <= each < self.vocabulary]:
            raise ConfigError(
                f"{what} has token id {stray[0]}; the vocabulary has {self.vocabulary} tokens."
            )


def as_token_ids(tokens: object, what: str) -> list[int]:
    ids = np.asarray(tokens.cpu() if isinstance(tokens, torch.Tensor) else tokens)
    if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
        raise ConfigError(f"{what} is not a flat list of token ids.")
    return ids.tolist()


@dataclass(frozen=True, repr=False)
class MaskedModel:
    card: ModelCard
    network: Network
    device: torch.device
    dtype: torch.dtype

    def encode(self, prompt: str) -> list[int]:
        """The token ids that `generate` sends for a text prompt."""
        return self.card.codec.encode(prompt)

    @torch.no_grad()
    def logits(self, token_ids: Sequence[int] | torch.Tensor) -> torch.Tensor:
        """The raw output for one sequence, (length, vocabulary); Dream's is before its shift."""
        ids = as_token_ids(token_ids, "The sequence")
        self.card.check_fit(ids, 0, "The sequence")
        return self.network([Segment(np.array(ids), rows=np.arange(len(ids)))])
