"""Vanilla's greedy answers in fewer passes: guess its next steps, and check them in one pass."""

import numpy as np

from dllm_bench import Decoder
from dllm_bench.decoders.fixed_steps import even_counts
from dllm_bench.decoders.vanilla import timestep_counts


class DraftAndVerify(Decoder):
    drafts: int = 4  # the canvases in a pass
    block_length: int | None = 32  # these three must be vanilla's
    rank: str = "confidence"
    schedule: str = "even"

    def decode(self, canvas):
        schedule = even_counts if self.schedule == "even" else timestep_counts
        for block in canvas.blocks(self.block_length):
            counts = [count for count in schedule(len(block), len(block)) if count]
            prediction = yield canvas.predict(block)
            drafts = []
            for step, count in enumerate(counts[:-1]):
                canvas.commit(prediction.best(count, self.rank))  # vanilla's own step
                if not (drafts and came_true(drafts[0], canvas)):
                    # Guess that the next steps take this prediction's next best tokens.
                    rest = prediction.at(canvas.masks(block))
                    sizes = np.cumsum([0, *counts[step + 1 : -1]])[: self.drafts]
                    drafts = [rest.best(size, self.rank) for size in sizes]
                    futures = yield canvas.predict_each(drafts, block)
                drafts.pop(0)
                prediction = futures.pop(0)
            canvas.commit(prediction)


def came_true(draft, canvas):
    return np.array_equal(canvas.tokens[draft.positions], draft.tokens)
