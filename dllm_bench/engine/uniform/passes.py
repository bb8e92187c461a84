"""One denoising pass for all sequences in flight on a uniform-state model."""

from itertools import groupby

import numpy as np
import torch

from dllm_bench.engine.decoder import BlockDecoder
from dllm_bench.engine.results import Prompt
from dllm_bench.engine.sequence import BAD_LOGITS, Sequence, share_time, timed_encoding
from dllm_bench.engine.settings import EngineSettings
from dllm_bench.engine.uniform.canvas import BlockPrediction
from dllm_bench.engine.uniform.sampling import sample
from dllm_bench.engine.uniform.sequence import UniformSequence
from dllm_bench.errors import DecodeError
from dllm_bench.models.devices.hardware import to_device
from dllm_bench.models.model import UniformModel
from dllm_bench.models.segment import LiveInput


def shape_of(sequence: UniformSequence) -> tuple[int, bool]:
    return len(sequence.canvas.live), sequence.request.dense


class UniformPasses:
    def __init__(self, model: UniformModel, decoder: BlockDecoder) -> None:
        self._model = model
        self._decoder = decoder.with_sampler(model.card.sampler)
        self._clock = model.clock
        size = (self._decoder.canvas_length, model.network.width)
        self._no_signal = torch.zeros(size, dtype=model.dtype, device=model.device)

    def start(self, prompt: Prompt, settings: EngineSettings, trace: bool) -> UniformSequence:
        flops = getattr(self._model.network, "flops", None)
        return UniformSequence(prompt, self._model.card, self._decoder, settings, trace, flops)

    @torch.inference_mode()
    def run(self, sequences: list[UniformSequence]) -> dict[Sequence, DecodeError]:
        """Serve every sequence's request and advance it. Returns those that failed."""
        self._encode_committed(sequences)
        clock = self._clock
        failures: dict[Sequence, DecodeError] = {}
        # A pass is only as wide as its live blocks, so each width has a call of its own.
        for _, alike in groupby(sorted(sequences, key=shape_of), shape_of):
            group = list(alike)
            started = clock.now()
            replies = self._denoise(group)
            computed = clock.now()
            for sequence, reply in zip(group, replies, strict=True):
                try:
                    self._deliver(sequence, reply)
                except DecodeError as error:
                    failures[sequence] = error
            share_time(group, computed - started, clock.now() - started, clock.device_seconds())
        return failures

    def _encode_committed(self, sequences: list[UniformSequence]) -> None:
        """Prefill or extend the caches."""
        behind = [sequence for sequence in sequences if sequence.needs_encoding]
        if not behind:
            return
        tokens = [sequence.unencoded_tokens() for sequence in behind]
        with timed_encoding(self._model, behind):
            caches = self._model.network.encode(tokens, [sequence.cache for sequence in behind])
        for sequence, cache, added in zip(behind, caches, tokens, strict=True):
            sequence.store(cache, len(added))

    def _denoise(self, group: list[UniformSequence]) -> list[list[BlockPrediction]]:
        model = self._model
        size = self._decoder.canvas_length
        blocks = [block for item in group for block in item.canvas.live]
        on_host = np.stack(
            [
                np.concatenate([block.tokens for block in blocks]),
                np.repeat([value for item in group for value in item.request.temperatures], size),
                np.concatenate([block.random.random(size) for block in blocks]),
            ]
        )
        self._clock.start_device()
        tokens, temperature, uniform = to_device(on_host, model.device)
        signals = [self._no_signal if block.signal is None else block.signal for block in blocks]
        caches = [item.cache for item in group]
        tokens_by_item = tokens.long().chunk(len(group))
        signals_by_item = torch.cat(signals).chunk(len(group))
        inputs = list(map(LiveInput, caches, tokens_by_item, signals_by_item))
        hidden = model.network.denoise(inputs, size, group[0].request.dense).flatten(0, 1)
        numbers, signal = sample(
            model.network, hidden, temperature.float(), uniform, model.card.vocabulary
        )
        self._clock.stop_device()
        by_block = numbers.cpu().numpy().reshape(3, len(blocks), size)
        predictions = [
            BlockPrediction(sampled.astype(np.int64), top.astype(np.int64), entropy, soft)
            for sampled, top, entropy, soft in zip(*by_block, signal.split(size), strict=True)
        ]
        width = len(blocks) // len(group)
        return [predictions[start : start + width] for start in range(0, len(blocks), width)]

    def _deliver(self, sequence: UniformSequence, reply: list[BlockPrediction]) -> None:
        if not all(np.isfinite(block.entropy).all() for block in reply):
            raise DecodeError(BAD_LOGITS)
        if sequence.tracer:
            positions = sequence.canvas.open_positions()
            current = reply[0]
            predicted = positions[: len(current.top)]
            sequence.tracer.observe(positions, predicted, current.top, current.entropy)
        sequence.advance(reply)
