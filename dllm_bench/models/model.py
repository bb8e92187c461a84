"""A loaded model, which is masked, block-causal or uniform-state."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch

from dllm_bench.errors import ConfigError
from dllm_bench.models.card import BlockCausalCard, MaskedCard, ModelCard, UniformCard
from dllm_bench.models.devices.clock import PassClock
from dllm_bench.models.flops import SegmentFlops, uncounted
from dllm_bench.models.segment import Network, Segment
from dllm_bench.models.static.runner import Runner

if TYPE_CHECKING:
    from dllm_bench.models.networks.gemma_network import GemmaNetwork


def as_token_ids(tokens: object, what: str) -> list[int]:
    ids = np.asarray(tokens.cpu() if isinstance(tokens, torch.Tensor) else tokens)
    if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
        raise ConfigError(f"{what} is not a flat list of token ids.")
    return ids.tolist()


@dataclass(frozen=True, repr=False)
class Model:
    card: ModelCard
    devices: tuple[torch.device, ...]
    dtype: torch.dtype

    @property
    def device(self) -> torch.device:
        """The device of the model's inputs and outputs."""
        return self.devices[0]

    @cached_property
    def runner(self) -> Runner | None:
        """The static pass's runner, or None if the model was loaded without that pass."""
        return getattr(getattr(self, "network", None), "runner", None)

    @cached_property
    def clock(self) -> PassClock:
        return self.runner.clock if self.runner else PassClock(self.device)

    def encode(self, prompt: str) -> list[int]:
        """The token ids that `generate` sends for a text prompt."""
        return self.card.codec.encode(prompt)


@dataclass(frozen=True, repr=False)
class MaskedModel(Model):
    card: MaskedCard
    network: Network

    @property
    def layers(self) -> int:
        """0 if the network's layers are closed to decoders."""
        shape = getattr(self.network, "shape", None)
        return shape.layers if shape else 0

    @cached_property
    def flops(self) -> SegmentFlops:
        return getattr(self.network, "flops", uncounted)

    @torch.no_grad()
    def logits(self, token_ids: Sequence[int] | torch.Tensor) -> torch.Tensor:
        """The raw output for one sequence, (length, vocabulary); Dream's is before its shift."""
        ids = as_token_ids(token_ids, "The sequence")
        self.card.check_fit(ids, 0, "The sequence")
        rows = np.arange(len(ids))
        return self.network([Segment(np.array(ids), rows, stops=self._stops(rows))])

    def _stops(self, positions: np.ndarray) -> np.ndarray | None:
        return None


def block_ends(positions: np.ndarray, block_length: int) -> np.ndarray:
    """Where each position's block ends. Blocks are counted from the prompt's first token."""
    return (positions // block_length + 1) * block_length


@dataclass(frozen=True, repr=False)
class BlockCausalModel(MaskedModel):
    """An autoregressive model is one of these too, with an `AutoregressiveCard`."""

    card: BlockCausalCard

    def _stops(self, positions: np.ndarray) -> np.ndarray | None:
        return np.minimum(block_ends(positions, self.card.block_length), len(positions))


@dataclass(frozen=True, repr=False)
class UniformModel(Model):
    card: UniformCard
    network: "GemmaNetwork"
