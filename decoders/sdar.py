"""SDAR's sampler (arXiv 2510.06303): fill every mask that clears a threshold, or else a quota."""

from pydantic import Field

from dllm_bench.decoder_api import Canvas, ConfigError, Prediction
from dllm_bench.decoders.llada2_threshold import Llada2Threshold


class Sdar(Llada2Threshold):
    threshold: float = Field(0.9, ge=0, le=1)  # 1 is the authors' static decoding
    denoising_steps: int | None = Field(None, ge=1)  # for each block; None: one for each token

    def fill(self, canvas: Canvas, masks: Prediction) -> int:
        quota = self.block_length // (self.denoising_steps or self.block_length)
        cleared = int((masks.score() > self.threshold).sum())
        canvas.commit(masks.best(max(quota, cleared)))
        return cleared

    def check_length(self, gen_length: int) -> None:
        if self.block_length and self.block_length % (self.denoising_steps or 1):
            raise ConfigError(
                f"decoder.denoising_steps={self.denoising_steps} must divide the block length, "
                f"{self.block_length}."
            )
