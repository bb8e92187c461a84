"""A canvas whose blocks are counted from the prompt's first token."""

from dataclasses import dataclass

from dllm_bench.engine.arrays import Integers, answer_length
from dllm_bench.engine.masked.canvas import Canvas


@dataclass(eq=False, kw_only=True)
class BlockCausalCanvas(Canvas):
    """Its `length` is `gen_length`, and then as much more as completes the last block."""

    engine_attributes = Canvas.engine_attributes | {"gen_length", "block_length"}

    gen_length: int
    block_length: int

    def blocks(self, block_length: int | None) -> list[range]:
        """The first block is shorter if it is shared with the end of the prompt."""
        if block_length is None:
            return [range(self.length)]
        starts = range(-(len(self.prompt_ids) % block_length), self.length, block_length)
        return [range(max(0, start), min(start + block_length, self.length)) for start in starts]

    def answer_is_final(self) -> bool:
        """As in these models' own samplers, the block of the end token is always completed."""
        end = len(self.prompt_ids) + answer_length(self._tokens, self.end_ids)
        block_end = (end // self.block_length + 1) * self.block_length
        stop = block_end - len(self.prompt_ids)
        return super().answer_is_final() and not self.has_masks(range(min(stop, self.length)))

    def final_tokens(self) -> Integers:
        """Cut to `gen_length`, and then after the first end token."""
        tokens = super().final_tokens()[: self.gen_length]
        return tokens[: answer_length(tokens, self.end_ids) + 1]
