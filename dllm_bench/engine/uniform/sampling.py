"""From hidden states to a sample, a top token, an entropy and a signal for each position."""

import torch
from torch import Tensor

from dllm_bench.models.gemma_network import GemmaNetwork

LOGITS_AT_ONCE = 256 * 262_144  # one real block: 268 MB in fp32, and twice that is the peak


def sample_rows(
    network: GemmaNetwork, hidden: Tensor, temperature: Tensor, uniform: Tensor
) -> tuple[Tensor, Tensor]:
    """Sample, top token and entropy as a (3, rows) tensor, and the rows' signal."""
    gaps = network.logits(hidden).div_(temperature[:, None])
    top_logit, top = gaps.max(dim=1)
    weights = gaps.sub_(top_logit[:, None]).exp()
    total = weights.sum(dim=1)
    entropy = total.log() - gaps.mul_(weights).sum(dim=1) / total
    del gaps
    probabilities = weights.div_(total[:, None])
    signal = network.soft_embedding(probabilities)
    # By inverse transform, so that one number from the host decides each sample.
    mass = probabilities.cumsum_(dim=1)
    drawn = (uniform[:, None] * mass[:, -1:]).to(mass.dtype)
    sampled = torch.searchsorted(mass, drawn, right=True)[:, 0]
    sampled = torch.where(sampled < mass.shape[1], sampled, top)  # a draw that rounded up to 1
    return torch.stack([sampled.double(), top.double(), entropy.double()]), signal


def sample(
    network: GemmaNetwork, hidden: Tensor, temperature: Tensor, uniform: Tensor, vocabulary: int
) -> tuple[Tensor, Tensor]:
    rows = max(1, LOGITS_AT_ONCE // vocabulary)
    chunks = zip(hidden.split(rows), temperature.split(rows), uniform.split(rows), strict=True)
    numbers, signals = zip(*(sample_rows(network, *chunk) for chunk in chunks), strict=True)
    return torch.cat(numbers, dim=1), torch.cat(signals)
