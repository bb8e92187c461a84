"""From hidden states to a sample, a top token, an entropy and a signal for each position."""

import torch
from torch import Tensor

from dllm_bench.models.networks.gemma_network import GemmaNetwork

LOGITS_AT_ONCE = 256 * 262_144  # one real block: 268 MB in fp32, and about twice that is the peak


def sample(
    network: GemmaNetwork, hidden: Tensor, temperature: Tensor, uniform: Tensor, vocabulary: int
) -> tuple[Tensor, Tensor]:
    """Sample, top token and entropy as a (3, rows) tensor, and the rows' signal."""
    rows = max(1, LOGITS_AT_ONCE // vocabulary)
    chunks = zip(hidden.split(rows), temperature.split(rows), uniform.split(rows), strict=True)
    numbers, signals = zip(*(network.sample(*chunk) for chunk in chunks), strict=True)
    return torch.cat(numbers, dim=1), torch.cat(signals)
