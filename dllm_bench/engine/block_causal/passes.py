"""The passes of a masked model, after one prefill of each prompt's whole blocks."""

from typing import Any

import torch

from dllm_bench.engine.block_causal.decoder import BlockCausalDecoder
from dllm_bench.engine.block_causal.sequence import BlockCausalSequence
from dllm_bench.engine.masked.passes import MaskedPasses
from dllm_bench.engine.results import Prompt
from dllm_bench.engine.sequence import Sequence, timed_encoding
from dllm_bench.engine.settings import EngineSettings
from dllm_bench.errors import DecodeError


class BlockCausalPasses(MaskedPasses):
    _decoder: BlockCausalDecoder

    def start(self, prompt: Prompt, settings: EngineSettings, trace: bool) -> BlockCausalSequence:
        return BlockCausalSequence(prompt, self._model, self._decoder, settings, trace)

    def run(self, sequences: list[Any]) -> dict[Sequence, DecodeError]:
        new = [sequence for sequence in sequences if sequence.prefill]
        if new:
            self._prefill(new)
        return super().run(sequences)

    @torch.inference_mode()
    def _prefill(self, sequences: list[BlockCausalSequence]) -> None:
        network: Any = self._model.network
        with timed_encoding(self._model, sequences):
            network.hidden([sequence.prefill for sequence in sequences])
        for sequence in sequences:
            sequence.prefill = None
            sequence.encoder_passes["prefill"] += 1
