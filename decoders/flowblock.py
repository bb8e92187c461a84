"""FlowBlock (arXiv 2607.17652): several blocks are live at once, and a gate admits the next.

On a block-causal model it is the original, which edits tokens as LLaDA-2.1 does. On DiffusionGemma
it is the adaptation in OBA's Appendix F.
"""

from collections import deque

from pydantic import Field

from dllm_bench.decoder_api import Block, Canvas, Decoding, by_kind
from dllm_bench.decoders.oba import Overlapping
from dllm_bench.decoders.token_editing import LiveBlock, TokenEditing


class OriginalFlowBlock(TokenEditing):
    """On a block-causal model."""

    window: int = Field(2, ge=1, le=4)
    gate: float = Field(0.6, ge=0, le=1)
    threshold: float = Field(0.5, ge=0, le=1)
    edit_threshold: float = Field(0.0, ge=0, le=1)

    def decode(self, canvas: Canvas) -> Decoding:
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

    def max_idle_passes(self, gen_length: int) -> int:
        return self.window * (self.max_post_steps + 1)


def readiness(block: Block) -> float:
    """The share of the previous pass's rejected positions that the latest pass accepted."""
    if block.accepted is None or block.accepted_before is None:
        return 0.0
    rejected = ~block.accepted_before
    return float(block.accepted[rejected].mean()) if rejected.any() else 1.0


class AdaptedFlowBlock(Overlapping):
    """On a uniform-state model."""

    window: int = Field(2, ge=1, le=4)
    gate: float = Field(0.6, ge=0, le=1)

    def admits(self, live: list[Block]) -> bool:
        return len(live) < self.window and readiness(live[-1]) > self.gate


class FlowBlock(by_kind(uniform=AdaptedFlowBlock, block_causal=OriginalFlowBlock)):  # type: ignore[misc]
    """The two share only `window` and `gate`."""
