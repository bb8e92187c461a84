"""In each block, commit every position whose entropy is below a bound."""

from dllm_bench import Decoder


class LowEntropy(Decoder):
    bound: float = 0.2
    block_length: int = 32

    def decode(self, canvas):
        for block in canvas.blocks(self.block_length):
            while canvas.has_masks(block):
                prediction = yield canvas.predict(block)
                count = (prediction.entropy < self.bound).sum()
                canvas.commit(prediction.best(max(1, count), rank="entropy"))
