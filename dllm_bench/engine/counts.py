"""One record for each call of the model, from which all of an item's counts are derived."""

from collections import Counter
from typing import Any, NamedTuple

ENCODER_KINDS = ("prefill", "append")  # these calls fill a cache, and do not count as passes


class PassRecord(NamedTuple):
    """One item's part of a call."""

    kind: str
    positions: int
    flops: int
    candidates: int = 0
    shadows: int = 0
    live_blocks: int = 0  # 0 if the model has no blocks of its own

    @property
    def is_pass(self) -> bool:
        return self.kind not in ENCODER_KINDS


class Counts:
    def __init__(self) -> None:
        self.records: list[PassRecord] = []
        self.passes = 0
        self.computed_positions = 0
        self.encoded_positions = 0
        self.other_flops = 0  # of what the decoder had computed between the passes

    def add(self, record: PassRecord) -> None:
        self.records.append(record)
        if record.is_pass:
            self.passes += 1
            self.computed_positions += record.positions
        else:
            self.encoded_positions += record.positions

    def totals(self) -> dict[str, Any]:
        """By the names of `Generation`'s fields."""
        passes = [record for record in self.records if record.is_pass]
        encoder_kinds = [record.kind for record in self.records if not record.is_pass]
        widths = [str(record.live_blocks) for record in passes if record.live_blocks]
        flops = sum(record.flops for record in self.records)
        return {
            "passes": self.passes,
            "passes_by_kind": dict(Counter(record.kind for record in passes)),
            "passes_by_width": dict(Counter(widths)),
            "encoder_passes": dict(Counter(encoder_kinds)),
            "computed_positions": self.computed_positions,
            "candidates": sum(record.candidates for record in passes),
            "shadows": sum(record.shadows for record in passes),
            "flops": flops + self.other_flops if flops else None,
        }
