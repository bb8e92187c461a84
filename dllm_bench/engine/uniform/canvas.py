"""A uniform-state model's answer under construction: committed blocks, then live ones."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dllm_bench.engine.arrays import Flags, Floats, Integers, answer_length
from dllm_bench.engine.guards import BaseCanvas, checked_tokens, read_only
from dllm_bench.errors import DecodeError


@dataclass
class Block:
    """The sampler state of a live block, which is one that is still being denoised."""

    random: np.random.Generator  # one for each block, so draws do not depend on when it starts
    tokens: Integers
    time: int
    signal: Any = None  # for self-conditioning; it stays on the device
    history: list[Integers] = field(default_factory=list)  # the top tokens of earlier passes
    accepted: Flags | None = None  # the positions that the last pass accepted
    accepted_before: Flags | None = None  # those that the pass before it accepted


@dataclass(frozen=True)
class BlockPrediction:
    """One pass's prediction for a block, at that block's temperature. It is read-only."""

    sampled: Integers
    top: Integers
    entropy: Floats
    signal: Any

    def __post_init__(self) -> None:
        for array in (self.sampled, self.top, self.entropy):
            read_only(array)


@dataclass(frozen=True)
class Denoising:
    """A request for one pass over all live blocks."""

    temperatures: tuple[float, ...]
    dense: bool


class BlockCanvas(BaseCanvas):
    engine_attributes = frozenset({"length", "max_length", "block_size", "committed"})

    def __init__(
        self,
        length: int,
        block_size: int,
        vocabulary: int,
        end_ids: tuple[int, ...],
        random_for_block: Callable[[int], np.random.Generator],
    ) -> None:
        self.length = length
        self.max_length = length
        self.block_size = block_size
        self.live: list[Block] = []  # the first is the current block
        self.committed = 0
        self._vocabulary = vocabulary
        self._end_ids = end_ids
        self._random_for_block = random_for_block
        self._tokens = np.full(length, end_ids[0], dtype=np.int64)

    @property
    def is_full(self) -> bool:
        return self.committed == self.length

    @property
    def has_room(self) -> bool:
        """Whether another block could be admitted."""
        return self.committed + len(self.live) * self.block_size < self.length

    def noise(self, random: np.random.Generator) -> Integers:
        return random.integers(self._vocabulary, size=self.block_size)

    def admit(self, time: int) -> None:
        """Start the next block, from noise."""
        if not self.has_room:
            raise DecodeError("it admitted a block past the end of the canvas")
        random = self._random_for_block(self.committed // self.block_size + len(self.live))
        self.live.append(Block(random, self.noise(random), time))

    def denoise(self, temperatures: list[float], dense: bool = False) -> Denoising:
        """A request, to be yielded. A block sees later ones only if `dense`."""
        return Denoising(tuple(map(float, temperatures)), bool(dense))

    def commit(self, tokens: Integers) -> None:
        """End the current block as `tokens`; the next live one becomes current."""
        if not self.live or self.is_full:
            raise DecodeError("it committed a block that it had not admitted")
        stop = self.committed + self.block_size
        self._tokens[self.committed : stop] = self.block_tokens(tokens)
        self._update(committed=stop)
        self.live.pop(0)

    def block_tokens(self, tokens: Integers) -> Integers:
        """A copy of `tokens`, if they can be a block's."""
        return checked_tokens(tokens, self.block_size, self._vocabulary).copy()

    def answer_is_final(self) -> bool:
        return answer_length(self._tokens, self._end_ids) < self.committed

    def final_tokens(self) -> Integers:
        return self._tokens.copy()

    def open_positions(self) -> Integers:
        return np.arange(self.committed, self.length)
