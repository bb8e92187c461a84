"""One Block Ahead (arXiv 2610.19510): denoise the next block too, and promote its state."""

from typing import Literal

from dllm_bench.decoder_api import Block, BlockCanvas, BlockPrediction, Denoising
from dllm_bench.decoders.native import Native


class Overlapping(Native):
    """What OBA and FlowBlock share: how a warm-up block runs, and what promotion keeps."""

    promote: Literal["tokens", "signal", "time"] = "time"  # each includes the earlier ones
    warm_up_signal: bool = True
    mask: Literal["block_causal", "dense"] = "block_causal"

    def request(self, canvas: BlockCanvas, dense: bool = False) -> Denoising:
        return super().request(canvas, dense=self.mask == "dense")

    def step(self, canvas: BlockCanvas, block: Block, prediction: BlockPrediction) -> None:
        super().step(canvas, block, prediction)
        if not self.warm_up_signal and block is not canvas.live[0]:
            block.signal = None

    def promote_block(self, block: Block) -> None:
        super().promote_block(block)
        if self.promote != "time":
            block.time = self.max_denoising_steps
        if self.promote == "tokens":
            block.signal = None


class Oba(Overlapping):
    settle_before_promotion: bool = True  # if false, a warm-up block keeps none of its tokens

    def step(self, canvas: BlockCanvas, block: Block, prediction: BlockPrediction) -> None:
        super().step(canvas, block, prediction)
        if not self.settle_before_promotion and block is not canvas.live[0]:
            block.tokens = canvas.noise(block.random)

    def admits(self, live: list[Block]) -> bool:
        return len(live) < 2
