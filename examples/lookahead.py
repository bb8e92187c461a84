"""Try several next tokens in one pass, and keep the one that leaves the model surest."""

import numpy as np

from dllm_bench import Decoder


class Lookahead(Decoder):
    candidates: int = 3
    threshold: float = 0.9
    block_length: int = 32

    def decode(self, canvas):
        for block in canvas.blocks(self.block_length):
            prediction = yield canvas.predict(block)
            while True:
                canvas.commit(prediction.at_least(self.threshold))
                tries = prediction.at(canvas.masks(block)).best(self.candidates)
                if len(tries) < 2:
                    canvas.commit(tries)
                    break
                candidates = [tries[index] for index in range(len(tries))]
                futures = yield canvas.predict_each(candidates, block)
                best = np.argmax([future.confidence.mean() for future in futures])
                canvas.commit(candidates[best])
                prediction = futures[best]
