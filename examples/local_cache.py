"""Compute only the next masks and the newest tokens again, and hide the distant masks."""

import numpy as np

from dllm_bench import Decoder


class LocalCache(Decoder):
    threshold: float = 0.9
    span: int = 16
    horizon: int = 48
    refresh_every: int = 8

    def decode(self, canvas):
        passes = 0
        newest = []
        while canvas.has_masks():
            masks = canvas.masks()[: self.span]

            def sees(query, key, last=masks[-1]):
                return key.position <= last + self.horizon

            refresh = passes % self.refresh_every == 0
            window = None if refresh else np.union1d(masks, newest)
            prediction = yield canvas.predict(masks, refresh=refresh, window=window, sees=sees)
            chosen = prediction.at_least(self.threshold)
            canvas.commit(chosen)
            passes += 1
            newest = chosen.positions
