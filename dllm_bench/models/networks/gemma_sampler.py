"""From DiffusionGemma's logits to a sample, a top token, an entropy and probabilities.

A block's logits take 134 MB, so the sampler's time is the time that it spends reading them. It is
written for the compiler to fuse: only reductions and the probabilities touch the whole vocabulary.
"""

import math

import torch
from torch import Tensor

MAX_CHUNK = 512


def in_chunks(logits: Tensor) -> Tensor:
    """From (rows, vocabulary) to (rows, chunks, tokens of a chunk)."""
    return logits.unflatten(1, (-1, math.gcd(logits.shape[1], MAX_CHUNK)))


def soft_capped(logits: Tensor, cap: float) -> Tensor:
    """In at least fp32. It may overwrite `logits`."""
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32)).div_(cap).tanh_()
    return logits * cap if logits.requires_grad else logits.mul_(cap)


def sample_chunks(
    logits: Tensor, cap: float, temperature: Tensor, uniform: Tensor
) -> tuple[Tensor, Tensor]:
    """Sample, top token and entropy as a (3, rows) tensor, and probabilities shaped as `logits`."""
    scaled = soft_capped(logits, cap).div_(temperature[:, None, None])
    chunk_maxima, chunk_tops = scaled.max(dim=2)
    maximum, top_chunk = chunk_maxima.max(dim=1, keepdim=True)
    top = (top_chunk * logits.shape[2] + chunk_tops.gather(1, top_chunk))[:, 0]
    gaps = scaled.sub_(maximum[:, :, None])
    weights = gaps.exp()
    chunk_weights = weights.sum(dim=2)
    total = chunk_weights.sum(dim=1)
    entropy = total.log() - gaps.mul_(weights).sum(dim=2).sum(dim=1) / total
    del scaled, gaps
    sampled = drawn_tokens(weights, chunk_weights, uniform, top)
    probabilities = weights.div_(total[:, None, None]).to(logits.dtype)
    return torch.stack([sampled.double(), top.double(), entropy.double()]), probabilities


def drawn_tokens(weights: Tensor, chunk_weights: Tensor, uniform: Tensor, top: Tensor) -> Tensor:
    """By inverse transform, so that one number from the host decides each sample.

    It finds the chunk and then the token in it, which spares a running sum over the vocabulary.
    """
    _, chunks, size = weights.shape
    mass = chunk_weights.double().cumsum(dim=1)
    drawn = uniform[:, None] * mass[:, -1:]
    chunk = (mass <= drawn).sum(dim=1, keepdim=True).clamp(max=chunks - 1)
    mass_before = (mass - chunk_weights).gather(1, chunk)
    in_chunk = weights.gather(1, chunk[:, :, None].expand(-1, 1, size))[:, 0]
    place = (in_chunk.double().cumsum(dim=1) <= (drawn - mass_before).clamp(min=0)).sum(dim=1)
    # Rounding can put a draw just past the chunk's last token.
    return torch.where(place < size, chunk[:, 0] * size + place, top)
