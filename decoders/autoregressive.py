"""An autoregressive model's own decoding: one token a pass, greedy or sampled, to the end token."""

from typing import ClassVar

from dllm_bench.decoder_api import Canvas, Decoder, Decoding


class Autoregressive(Decoder):
    model_kinds: ClassVar[tuple[str, ...]] = ("autoregressive",)
    stops_at_eos: ClassVar[bool] = True

    def decode(self, canvas: Canvas) -> Decoding:
        for position in range(canvas.length):
            prediction = yield canvas.predict(range(position, position + 1))
            canvas.commit(prediction)
