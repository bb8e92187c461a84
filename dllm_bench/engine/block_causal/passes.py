"""The passes of a masked model, after one prefill of each prompt's whole blocks."""

from typing import Any

import torch

from dllm_bench.engine.block_causal.sequence import BlockCausalSequence
from dllm_bench.engine.counts import PassRecord
from dllm_bench.engine.masked.passes import MaskedPasses
from dllm_bench.engine.results import Prompt
from dllm_bench.engine.sequence import Sequence, timed_encoding
from dllm_bench.engine.settings import EngineSettings
from dllm_bench.errors import DecodeError


class BlockCausalPasses(MaskedPasses):
    def start(self, prompt: Prompt, settings: EngineSettings, trace: bool) -> BlockCausalSequence:
        return BlockCausalSequence(prompt, self._model, self._decoder, settings, trace)

    def run(self, sequences: list[Any]) -> dict[Sequence, DecodeError]:
        new = [sequence for sequence in sequences if sequence.planner.prefill]
        if new:
            self._prefill(new)
        # The prefill of these predicts their first token, so their decoders get a reply from it.
        opening = [sequence for sequence in sequences if sequence.plan.kind == "prefill"]
        if not opening:
            return super().run(sequences)
        failures = self._serve(opening, is_encoding=True)
        going_on = [each for each in sequences if not each.is_done and each not in failures]
        return failures | super().run(going_on) if going_on else failures

    @torch.inference_mode()
    def _prefill(self, sequences: list[Any]) -> None:
        network: Any = self._model.network
        segments = [sequence.planner.prefill for sequence in sequences]
        with timed_encoding(self._model, sequences):
            network.hidden(segments)
        for sequence, segment in zip(sequences, segments, strict=True):
            sequence.planner.prefill = None
            flops = self._model.flops(segment, sequence.planner.cache_length, logits=False)
            sequence.counts.add(PassRecord("prefill", len(segment.tokens), flops))
