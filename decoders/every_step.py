"""What dLLM-Cache and Prophet share: vanilla's schedule, with its idle steps run too."""

from dllm_bench.decoder_api import Canvas
from dllm_bench.decoders.fixed_steps import FixedSteps, even_counts


class EveryStep(FixedSteps):
    def every_step(self, canvas: Canvas) -> list[tuple[range, int]]:
        """Each step's block, and how many of its masks the step commits, which may be none."""
        schedule = []
        for block, steps in self.blocks_and_steps(canvas):
            counts = even_counts(len(canvas.masks(block)), steps)
            counts += [0] * (steps - len(counts))
            schedule += [(block, count) for count in counts]
        return schedule

    def max_idle_passes(self, gen_length: int) -> int:
        return self.steps or gen_length
