"""Commit the positions whose distribution has hardly moved since the pass before."""

from dllm_bench import Decoder


def total_variation(now, before):
    return (now - before).abs().sum(dim=1) / 2


class Settled(Decoder):
    distance: float = 0.01
    threshold: float = 0.6

    def decode(self, canvas):
        for block in canvas.blocks(None):  # one, unless the model has blocks of its own
            before = None
            while canvas.has_masks(block):
                prediction = yield canvas.predict(block)
                now = prediction.probabilities
                chosen = prediction.best(1)
                if before is not None:
                    is_still = now.reduce(total_variation, before) < self.distance
                    is_ready = is_still & (prediction.confidence > self.threshold)
                    if is_ready.any():
                        chosen = prediction[is_ready]
                canvas.commit(chosen)
                before = now
