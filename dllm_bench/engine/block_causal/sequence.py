"""An item on a block-causal or autoregressive model."""

from functools import cached_property
from typing import Any

from dllm_bench.engine.block_causal.canvas import BlockCausalCanvas
from dllm_bench.engine.block_causal.decoder import BlockCausalDecoder
from dllm_bench.engine.block_causal.planner import BlockCausalPlanner
from dllm_bench.engine.block_causal.records import BlockRecords
from dllm_bench.engine.masked.sequence import MaskedSequence
from dllm_bench.models.card import NO_MASK
from dllm_bench.models.model import BlockCausalModel


class BlockCausalSequence(MaskedSequence):
    """A plain `Decoder`'s own `block_length` and `cache` mean other things, and are not read."""

    canvas: BlockCausalCanvas
    planner: BlockCausalPlanner
    _model: BlockCausalModel

    def _new_canvas(self, **fields: Any) -> BlockCausalCanvas:
        if isinstance(self._decoder, BlockCausalDecoder):
            block_length = self._decoder.block_length
            return BlockCausalCanvas(**fields, block_length=block_length, goes_by_blocks=False)
        block_length = self._model.card.block_length
        return BlockCausalCanvas(**fields, block_length=block_length, goes_by_blocks=True)

    def _new_planner(self) -> BlockCausalPlanner:
        decoder = self._decoder
        is_uncached = isinstance(decoder, BlockCausalDecoder) and decoder.cache == "none"
        return BlockCausalPlanner(self._model, self.canvas, is_cached=not is_uncached)

    @cached_property
    def _blocks(self) -> BlockRecords | None:
        """An autoregressive model has no blocks to speak of."""
        return None if self.canvas.mask_id == NO_MASK else BlockRecords(self.canvas)

    def _live_blocks(self) -> int:
        self._live = self._blocks.live(self.request.positions) if self._blocks else []
        return len(self._live)

    def _note_commits(self) -> None:
        super()._note_commits()
        if self._blocks:
            self._blocks.add_pass(self._live, self.plan.parts[0].canvas)

    def _extra_counts(self) -> dict[str, Any]:
        return super()._extra_counts() | {"blocks": self._blocks.counts() if self._blocks else []}
