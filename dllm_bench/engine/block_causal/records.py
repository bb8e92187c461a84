"""Counts for each block of an item, as a uniform-state model's items have them."""

from collections import Counter

from dllm_bench.engine.arrays import Integers
from dllm_bench.engine.uniform.sequence import BlockRecord


class BlockRecords:
    def __init__(self, blocks: list[range], mask_id: int) -> None:
        self._records = {block: BlockRecord() for block in blocks}
        self._mask_id = mask_id
        self._widths: Counter[str] = Counter()

    def add_pass(self, predicted: Integers, before: Integers, after: Integers) -> None:
        """`before` and `after` are the canvas. The first of the live blocks is the current one."""
        first, last = predicted[[0, -1]].tolist()
        live = [block for block in self._records if first < block.stop and block.start <= last]
        self._widths[str(len(live))] += 1
        current, *later = live
        for block in later:
            self._records[block].warm_up_passes += 1
        record = self._records[current]
        record.passes += 1
        if record.passes == 1:
            span = slice(current.start, current.stop)
            record.tokens_before = before[span]
            record.tokens_after = after[span]
            is_written = (after != before[: len(after)]) & (after != self._mask_id)
            record.accepted = is_written[span]

    def counts(self, answer: Integers, committed: int) -> dict[str, object]:
        blocks = []
        for block, record in self._records.items():
            if block.start < committed:
                blocks.append(record.counts(answer[block.start : block.stop]))
        return {"blocks": blocks, "passes_by_width": dict(self._widths)}
