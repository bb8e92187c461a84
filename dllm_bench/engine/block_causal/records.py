"""Counts for each block of an item, as a uniform-state model's items have them."""

from collections import defaultdict

import numpy as np

from dllm_bench.engine.arrays import Integers
from dllm_bench.engine.block_causal.canvas import BlockCausalCanvas
from dllm_bench.engine.uniform.sequence import BlockRecord


class BlockRecords:
    def __init__(self, canvas: BlockCausalCanvas) -> None:
        self._canvas = canvas
        self._records: defaultdict[int, BlockRecord] = defaultdict(BlockRecord)  # by their starts

    def live(self, predicted: Integers) -> list[range]:
        """The blocks from the first predicted position's, the current one, to the last one's."""
        blocks = [self._canvas.block_of(int(predicted[0]))]
        while blocks[-1].stop <= predicted[-1]:
            blocks.append(self._canvas.block_of(blocks[-1].stop))
        return blocks

    def add_pass(self, live: list[range], before: Integers) -> None:
        """Call after the pass's commits. `before` is the canvas that the pass saw."""
        current, *later = live
        for block in later:
            self._records[block.start].warm_up_passes += 1
        record = self._records[current.start]
        record.passes += 1
        if record.passes == 1:
            record.tokens_before = self._block_tokens(before, current)
            record.tokens_after = self._block_tokens(self._canvas.tokens, current)
            is_filled = record.tokens_after != self._canvas.mask_id
            record.accepted = is_filled & (record.tokens_after != record.tokens_before)

    def counts(self) -> list[dict[str, int]]:
        answer = self._canvas.final_tokens()
        counts = []
        start = 0
        while start < self._canvas.committed:
            stop = self._canvas.block_of(start).stop
            counts.append(self._records[start].counts(answer[start:stop]))
            start = stop
        return counts

    def _block_tokens(self, tokens: Integers, block: range) -> Integers:
        """Padded with masks, since the canvas may be cut within the block, or grow."""
        padded = np.full(self._canvas.block_length, self._canvas.mask_id)
        inside = tokens[block.start : block.stop]
        padded[: len(inside)] = inside
        return padded
