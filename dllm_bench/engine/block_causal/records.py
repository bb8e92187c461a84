"""Counts for each block of an item, as a uniform-state model's items have them."""

from collections import Counter

from dllm_bench.engine.arrays import Integers
from dllm_bench.engine.uniform.sequence import BlockRecord


class BlockRecords:
    def __init__(self, blocks: list[range], mask_id: int) -> None:
        self._records, self._mask_id = {block: BlockRecord() for block in blocks}, mask_id
        self._widths: Counter[str] = Counter()

    def add_pass(self, predicted: Integers, before: Integers, after: Integers) -> None:
        """`before` and `after` are the canvas. The first of the live blocks is the current one."""
        first, last = predicted[[0, -1]].tolist()
        current, *later = (b for b in self._records if first < b.stop and b.start <= last)
        self._widths[str(1 + len(later))] += 1
        for block in later:
            self._records[block].warm_up_passes += 1
        record, own = self._records[current], slice(current.start, current.stop)
        record.passes += 1
        if record.passes == 1:
            record.tokens_before, record.tokens_after = before[own], after[own]
            is_written = (after != before[: len(after)]) & (after != self._mask_id)
            record.accepted = is_written[own]

    def counts(self, answer: Integers, committed: int) -> dict[str, object]:
        blocks = []
        for block, record in self._records.items():
            if block.start < committed:
                blocks.append(record.counts(answer[block.start : block.stop]))
        return {"blocks": blocks, "passes_by_width": dict(self._widths)}
