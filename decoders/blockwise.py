"""What the block-by-block, threshold decoders share: Fast-dLLM's two caches."""

from typing import Literal

from dllm_bench.decoder_api import Canvas, Decoder, Integers


class Blockwise(Decoder):
    cache: Literal["none", "prefix", "dual"] = "none"

    @property
    def needs_cache(self) -> bool:
        return self.cache != "none"

    def window(self, canvas: Canvas, block: range | Integers) -> range | None:
        """The positions that a block's passes compute after the first has refreshed the cache."""
        if not self.needs_cache:
            return None
        if self.cache == "dual":
            return range(block[0], block[-1] + 1)
        return range(block[0], canvas.length)
