"""A canvas whose blocks are the model's, counted from the prompt's first token."""

from dataclasses import dataclass
from itertools import pairwise

from dllm_bench.engine.arrays import Integers, answer_length
from dllm_bench.engine.masked.canvas import Canvas


@dataclass(eq=False, kw_only=True)
class BlockCausalCanvas(Canvas):
    """It is given `gen_length` as its length, and adds as much as completes the last block."""

    engine_attributes = Canvas.engine_attributes | {"gen_length", "block_length"}

    block_length: int
    # Whether a request that names no positions ends with the first block that has a mask.
    goes_by_blocks: bool

    def __post_init__(self) -> None:
        self.gen_length = self.length
        self._update(length=self._block_stop(self.length - 1))
        super().__post_init__()

    def blocks(self, block_length: int | None) -> list[range]:
        """The model's blocks, each cut into parts of at most `block_length` positions.

        The first may be shared with the end of the prompt. On a shifted model, a block's first
        position is a part of its own, since the block before it predicts that token.
        """
        edges = {0, self.length}
        first = -(len(self.prompt_ids) % self.block_length)
        for start in range(first, self.length, self.block_length):
            edges.update(range(start, start + self.block_length, block_length or self.block_length))
            edges.add(start + self.shift)
        inside = sorted(edge for edge in edges if 0 <= edge <= self.length)
        return [range(start, stop) for start, stop in pairwise(inside)]

    def block_of(self, position: int) -> range:
        """The canvas's part of the model's block that holds this position."""
        stop = self._block_stop(position)
        return range(max(0, stop - self.block_length), min(stop, self.length))

    def answer_is_final(self) -> bool:
        """As in their own samplers, only unshifted models complete the block of the end token."""
        if not super().answer_is_final():
            return False
        end = min(answer_length(self._tokens, self.end_ids), self.length - 1)
        return bool(self.shift) or not self.has_masks(self.block_of(end))

    def final_tokens(self) -> Integers:
        """Cut to `gen_length`, and then after the first end token."""
        tokens = super().final_tokens()[: self.gen_length]
        return tokens[: answer_length(tokens, self.end_ids) + 1]

    def _block_stop(self, position: int) -> int:
        return position + self.block_length - (len(self.prompt_ids) + position) % self.block_length

    def _reach(self) -> range:
        """The model was never trained to predict a block while an earlier one has masks."""
        masks = self.masks()
        if not (self.goes_by_blocks and len(masks)):
            return super()._reach()
        first = int(masks[0])
        stop = max(first + 1, self._block_stop(first - self.shift))
        return range(min(stop, self.length))
