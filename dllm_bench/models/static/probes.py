"""The inputs of the self-check. Between them, they take every branch of the static pass.

A timed run has one sequence alone. Those passes run twice, on other tokens, so that a graph that
holds on to its first input is noticed.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dllm_bench.models.devices.hardware import to_device
from dllm_bench.models.segment import LiveInput, Segment

Probe = Callable[[Any], list[Tensor]]  # a network's outputs, each (rows, width)
BLOCK = 8
ROWS = 2 * BLOCK  # that are compared, for each sequence of each pass
ALONE = (40,)
ALIKE = (40, 24)  # these share a rectangle
RAGGED = (224, 16, 16, 16, 16)  # these are grouped by width
NARROW_PASSES = 3
MAX_WINDOW = 2048  # a longer sliding window is not probed to its end
SAMPLER_ROWS = 256  # the compiler tunes its kernels for the first size that it sees


class Draws:
    """The same random tokens for both paths."""

    def __init__(self, network: Any) -> None:
        self.random = np.random.default_rng(0)
        self._vocabulary = min(len(network.token_embeddings()), 1000)

    def tokens(self, count: int) -> np.ndarray:
        return self.random.integers(self._vocabulary, size=count)


def masked_outputs(network: Any) -> list[Tensor]:
    draws = Draws(network)

    def segment(count: int, cache: Any, is_block_causal: bool) -> Segment:
        rows = np.arange(count)
        stops = (rows // BLOCK + 1) * BLOCK if is_block_causal else None
        return Segment(draws.tokens(count), rows[-ROWS:], 0, cache, stops=stops)

    def outputs_for(lengths: Sequence[int], is_block_causal: bool = False) -> list[Tensor]:
        """An uncached pass, one that fills the caches, and one over them."""
        caches = [network.new_cache(length) for length in lengths]
        outputs = []
        for counts, used_caches in (
            (lengths, [None] * len(lengths)),
            (lengths, caches),
            ([ROWS] * len(lengths), caches),
        ):
            pairs = zip(counts, used_caches, strict=True)
            segments = [segment(count, cache, is_block_causal) for count, cache in pairs]
            outputs += network(segments).split(ROWS)
        return outputs

    return [
        *outputs_for(ALONE),
        *outputs_for(ALONE),
        *outputs_for(ALIKE, is_block_causal=True),
        *outputs_for(RAGGED),
        *limited_outputs(network, draws),
        narrow_output(network, draws, sequences=1, block=1),
        narrow_output(network, draws, sequences=3, block=1),
        narrow_output(network, draws, sequences=2, block=BLOCK // 2),
    ]


def narrow_output(network: Any, draws: Draws, sequences: int, block: int) -> Tensor:
    """Prefills of unequal length, and then passes that add a block of this length to each."""
    starts = block * (2 + np.arange(sequences))
    caches = [network.new_cache(int(start) + NARROW_PASSES * block) for start in starts]

    def segment(start: int, count: int, cache: Any) -> Segment:
        stops = start + (np.arange(count) // block + 1) * block
        return Segment(draws.tokens(count), np.arange(count), start, cache, stops=stops)

    pairs = list(zip(starts.tolist(), caches, strict=True))
    network([segment(0, start, cache) for start, cache in pairs])
    outputs = [
        network([segment(start + step * block, block, cache) for start, cache in pairs])
        for step in range(NARROW_PASSES)
    ]
    return torch.cat(outputs)


def limited_outputs(network: Any, draws: Draws) -> list[Tensor]:
    """Shadows and attention rules. Each token sees few keys, so that one wrong key shows."""
    rows = np.arange(ROWS)
    cache = network.new_cache(ROWS)
    filling = Segment(draws.tokens(ROWS), rows, 0, cache)
    hiding = Segment(draws.tokens(ROWS), rows, stops=np.full(ROWS, 2), hidden_key=rows % 2)
    shadowed = Segment(
        draws.tokens(ROWS),
        rows,
        cache=cache,
        scattered=np.tile(rows[::2], 2),
        extra=BLOCK,
        visible=np.arange(ROWS + BLOCK) % BLOCK == rows[:, None] % BLOCK,
    )
    return [network([segment]) for segment in (filling, hiding, shadowed)]


def gemma_outputs(network: Any) -> list[Tensor]:
    draws = Draws(network)
    table = network.token_embeddings()

    def outputs_for(lengths: Sequence[int]) -> list[Tensor]:
        """A prefill, an append, and two live blocks after them."""
        caches = network.encode([*map(draws.tokens, lengths)], [None] * len(lengths))
        caches = network.encode([draws.tokens(BLOCK) for _ in lengths], caches)
        inputs = []
        for cache in caches:
            tokens = to_device(draws.tokens(ROWS), table.device)
            inputs.append(LiveInput(cache, tokens, table[tokens.flip(0)]))
        return list(network.denoise(inputs, BLOCK, dense=False).clone())

    window = min(network.module.config.text_config.sliding_window, MAX_WINDOW)
    outputs = []
    for lengths in (ALONE, ALONE, (max(RAGGED[0], window + BLOCK), *RAGGED[1:])):
        outputs += outputs_for(lengths)
    return outputs + sampler_outputs(network, draws)


def sampler_outputs(network: Any, draws: Draws) -> list[Tensor]:
    """Tokens are compared by their embeddings, since a wrong id may be near the right one."""
    table = network.token_embeddings()
    hidden = to_device(draws.random.normal(size=(SAMPLER_ROWS, network.width)), table.device)
    temperature = to_device(draws.random.uniform(0.5, 2, SAMPLER_ROWS), table.device)
    uniform = to_device(draws.random.random(SAMPLER_ROWS), table.device)
    numbers, signal = network.sample(hidden.to(table.dtype), temperature.float(), uniform)
    sampled, top, entropy = numbers
    return [table[sampled.long()], table[top.long()], 1 + entropy[:, None], signal]
