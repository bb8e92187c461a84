"""Finds out what a decoder asks for, before any weights are read, by running it on noise."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from dllm_bench.engine.block_causal.passes import BlockCausalPasses
from dllm_bench.engine.block_causal.planner import UnservableError
from dllm_bench.engine.decoder import Decoder
from dllm_bench.engine.results import Prompt
from dllm_bench.engine.settings import EngineSettings
from dllm_bench.errors import ConfigError, DecodeError
from dllm_bench.models.card import NO_MASK, BlockCausalCard
from dllm_bench.models.model import BlockCausalModel
from dllm_bench.models.segment import Segment

PASSES = 64
VOCABULARY = 16
END_ID = 0
MASK_ID = 1


class Noise:
    """A network with random logits, which never ends an answer."""

    def __init__(self) -> None:
        self._random = torch.Generator().manual_seed(0)

    def __call__(self, segments: Sequence[Segment]) -> torch.Tensor:
        rows = sum(len(segment.rows) for segment in segments)
        logits = 3 * torch.randn(rows, VOCABULARY, generator=self._random)
        logits[:, END_ID] = -torch.inf
        return logits

    def hidden(self, segments: Sequence[Segment]) -> torch.Tensor:
        return self(segments)

    def head(self, hidden: torch.Tensor) -> torch.Tensor:
        return hidden.clone()

    def new_cache(self, length: int) -> object:
        return object()


def rehearse(card: BlockCausalCard, decoder: Decoder, settings: EngineSettings) -> None:
    """Raises if the decoder's first passes hold a request that the model cannot serve.

    Any other failure may be the noise's fault, and is left for the real run to report.
    """
    mask_id = NO_MASK if card.mask_id == NO_MASK else MASK_ID
    small = replace(card, vocabulary=VOCABULARY, end_ids=(END_ID,), mask_id=mask_id)
    network: Any = Noise()
    model = BlockCausalModel(small, (torch.device("cpu"),), torch.float32, network)
    passes = BlockCausalPasses(model, decoder)
    sequence = passes.start(Prompt("rehearsal", [2, 3, 4]), settings, trace=False)
    failure = None
    with suppress(Exception):
        try:
            sequence.advance(None)
        except DecodeError as error:
            failure = error
        while not (failure or sequence.is_done) and sequence.counts.passes < PASSES:
            failure = passes.run([sequence]).get(sequence)
    if failure and isinstance(failure.__cause__, UnservableError):
        raise ConfigError(str(failure))
