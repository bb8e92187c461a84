"""FlowBlock (arXiv 2607.17652): several blocks are live at once, and a gate admits the next.

On a block-causal model it is the original, which edits tokens as LLaDA-2.1 does. On DiffusionGemma
it is the adaptation in OBA's Appendix F.
"""

from collections import deque
from typing import ClassVar

from pydantic import Field

from dllm_bench.decoder_api import Block, Canvas, Decoding
from dllm_bench.decoders.oba import Overlapping
from dllm_bench.decoders.token_editing import LiveBlock, TokenEditing


def readiness(block: Block) -> float:
    """The share of the previous pass's rejected positions that the latest pass accepted."""
    if block.accepted is None or block.accepted_before is None:
        return 0.0
    rejected = ~block.accepted_before
    return float(block.accepted[rejected].mean()) if rejected.any() else 1.0


class FlowBlock(TokenEditing, Overlapping):
    model_kinds: ClassVar[tuple[str, ...]] = ("uniform", "block_causal")

    window: int = Field(2, ge=1, le=4)
    gate: float = Field(0.6, ge=0, le=1)
    threshold: float = Field(0.5, ge=0, le=1)
    edit_threshold: float = Field(0.0, ge=0, le=1)

    def decode(self, canvas: Canvas) -> Decoding:
        """The original, on a block-causal model."""
        waiting = deque(LiveBlock(positions) for positions in canvas.blocks(self.block_length))
        live: list[LiveBlock] = []
        while live or waiting:
            is_ready = not live or live[-1].readiness >= self.gate
            if waiting and len(live) < self.window and is_ready:
                live.append(waiting.popleft())
            span = range(live[0].positions.start, live[-1].positions.stop)
            prediction = yield canvas.predict(span, committed=True)
            is_stale = False
            for block in live:
                has_changed = self.edit(canvas, block, prediction)
                if is_stale:  # this pass saw tokens before the block that have changed since
                    block.has_ended = False
                    block.finishing_passes = 0
                is_stale |= has_changed
            while live and live[0].has_ended:
                answer_has_ended = self.retire(canvas, live.pop(0).positions)
                if answer_has_ended:
                    return

    def admits(self, live: list[Block]) -> bool:
        """The gate of the adaptation, on a uniform-state model."""
        return len(live) < self.window and readiness(live[-1]) > self.gate

    def max_idle_passes(self, gen_length: int) -> int:
        return self.max_denoising_steps or self.window * (self.max_post_steps + 1)

    @classmethod
    def options_for(cls, kind: str | None) -> set[str]:
        options = set(cls.model_fields)
        if kind == "uniform":
            return options - set(TokenEditing.model_fields)
        if kind == "block_causal":
            return options - set(Overlapping.model_fields)
        return options
