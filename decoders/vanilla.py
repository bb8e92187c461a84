"""Each model's own sampler.

On a masked or block-causal model: a fixed number of passes a block, committing the best each time.
On a uniform-state model: the native sampler, which has its own file.
"""

from typing import Literal

from dllm_bench.decoder_api import Canvas, Decoding, by_kind
from dllm_bench.decoders.fixed_steps import FixedSteps, even_counts
from dllm_bench.decoders.native import Native

LAST_TIME = 0.001


def timestep_counts(size: int, steps: int) -> list[int]:
    """Dream's schedule. A step may commit nothing, and the last commits the rest."""
    import torch  # the counts depend on the rounding of torch's fp32 linspace

    times = torch.linspace(1, LAST_TIME, steps + 1, dtype=torch.float32)
    counts = []
    left = size
    for share in (1 - times[1:-1] / times[:-2]).numpy():
        counts.append(int(share * left))
        left -= counts[-1]
    return [*counts, left]


class MaskedVanilla(FixedSteps):
    rank: Literal["confidence", "entropy", "margin"] = "confidence"
    schedule: Literal["even", "timestep"] = "even"

    def decode(self, canvas: Canvas) -> Decoding:
        schedule = even_counts if self.schedule == "even" else timestep_counts
        for block, steps in self.blocks_and_steps(canvas):
            for count in schedule(len(block), steps):
                prediction = yield canvas.predict(block)
                canvas.commit(prediction.best(count, self.rank))

    def max_idle_passes(self, gen_length: int) -> int:
        return self.steps or gen_length

    @classmethod
    def options_for(cls, kind: str | None) -> set[str]:
        """On a block-causal model, the number of blocks that would share `steps` varies."""
        options = super().options_for(kind)
        return options - {"steps"} if kind == "block_causal" else options


class Vanilla(by_kind(masked=MaskedVanilla, uniform=Native, block_causal=MaskedVanilla)):  # type: ignore[misc]
    """The baseline of most models."""
