"""One model call for all sequences in flight on a masked model."""

from functools import partial
from typing import Any

import numpy as np
import torch

from dllm_bench.engine.arrays import Flags, Integers
from dllm_bench.engine.decoder import Decoder
from dllm_bench.engine.guards import read_only
from dllm_bench.engine.masked.calls import serve_calls
from dllm_bench.engine.masked.plan import PassPlan
from dllm_bench.engine.masked.prediction import Prediction
from dllm_bench.engine.masked.sequence import MaskedSequence
from dllm_bench.engine.masked.statistics import Distribution, Statistics
from dllm_bench.engine.results import Prompt
from dllm_bench.engine.sequence import BAD_LOGITS, Sequence, share_encoding_time, share_time
from dllm_bench.engine.settings import EngineSettings
from dllm_bench.errors import DecodeError
from dllm_bench.models.card import NO_MASK
from dllm_bench.models.devices.hardware import to_device
from dllm_bench.models.model import MaskedModel


def row_ranges(plans: list[PassPlan]) -> list[list[Integers]]:
    """Which rows of a pass's output belong to each part of each sequence's reply."""
    ranges: list[list[Integers]] = []
    start = 0
    for plan in plans:
        ranges.append([])
        for part in plan.parts:
            ranges[-1].append(np.arange(start, start + len(part.positions)))
            start += len(part.positions)
    return ranges


def held_tokens(plans: list[PassPlan]) -> Integers:
    return np.concatenate([part.canvas[part.positions] for plan in plans for part in plan.parts])


def reply_to(
    sequence: MaskedSequence, ranges: list[Integers], statistics: Statistics, ranks_last: Flags
) -> Prediction | list[Prediction]:
    def part(index: int, shadows: Prediction | None = None) -> Prediction:
        rows = ranges[index]
        if not statistics.are_all_finite and not statistics.is_finite[rows].all():
            raise DecodeError(BAD_LOGITS)
        positions, _, attention = sequence.plan.parts[index]
        tokens = read_only(statistics.tokens[rows])
        return Prediction(
            positions,
            tokens,
            ranks_last[rows],
            rows,
            statistics.column,
            statistics,
            shadows,
            attention,
        )

    if sequence.request.shadows:
        predictions = [part(index, part(index + 1)) for index in range(0, len(ranges), 2)]
    else:
        predictions = [part(index) for index in range(len(ranges))]
    return predictions[0] if sequence.request.candidates is None else predictions


class MaskedPasses:
    def __init__(self, model: MaskedModel, decoder: Decoder) -> None:
        self._model = model
        self._decoder = decoder
        self._clock = model.clock
        card = model.card
        banned = [] if card.mask_id == NO_MASK else [card.mask_id]
        if decoder.end_tokens == "ban":
            banned += card.end_ids
        self._banned = torch.tensor(banned, dtype=torch.int64, device=model.device)
        self._ranked_last = card.end_ids if decoder.end_tokens == "last" else ()
        self._statistics_read: set[str] = set()

    def start(self, prompt: Prompt, settings: EngineSettings, trace: bool) -> MaskedSequence:
        return MaskedSequence(prompt, self._model, self._decoder, settings, trace)

    def run(self, sequences: list[MaskedSequence]) -> dict[Sequence, DecodeError]:
        """Serve every sequence's request and advance it. Returns those that failed."""
        if sequences[0].tracer:
            self._trace(sequences)
        return self._serve(sequences)

    @torch.inference_mode()
    def _serve(
        self, sequences: list[MaskedSequence], is_encoding: bool = False
    ) -> dict[Sequence, DecodeError]:
        clock = self._clock
        started = clock.now()
        plans = [sequence.plan for sequence in sequences]
        wants_hidden = any(sequence.request.hidden for sequence in sequences)
        distribution, hidden = self._outputs(plans, wants_hidden)
        if self._decoder.temperature:
            distribution.sample(self._decoder, self._draws(sequences))
        statistics = Statistics(distribution, self._statistics_read, clock, hidden)
        computed = clock.now()  # the transfer above waited for the device

        failures: dict[Sequence, DecodeError] = {}
        ranks_last = (statistics.tokens[:, None] == self._ranked_last).any(axis=1)
        for sequence, ranges in zip(sequences, row_ranges(plans), strict=True):
            try:
                sequence.advance(reply_to(sequence, ranges, statistics, ranks_last))
            except DecodeError as error:
                failures[sequence] = error
        failures |= serve_calls(sequences, self._decoder.max_seconds_between_passes)
        statistics.release()
        for sequence, plan in zip(sequences, plans, strict=True):
            sequence.close(plan)
        seconds = clock.now() - started
        if is_encoding:
            share_encoding_time(sequences, seconds, clock.device_seconds())
        else:
            share_time(sequences, computed - started, seconds, clock.device_seconds())
        return failures

    def _draws(self, sequences: list[MaskedSequence]) -> torch.Tensor:
        """A uniform number for each row, from its own item's stream."""
        draws = [
            sequence.sampling.random(sum(len(part.positions) for part in sequence.plan.parts))
            for sequence in sequences
        ]
        return to_device(np.concatenate(draws), self._model.device)

    def _outputs(
        self, plans: list[PassPlan], wants_hidden: bool = False
    ) -> tuple[Distribution, torch.Tensor | None]:
        segments = [segment for plan in plans for segment in plan.segments]
        network: Any = self._model.network
        self._clock.start_device()
        hidden = network.hidden(segments) if wants_hidden else None
        logits = network(segments) if hidden is None else network.head(hidden)
        is_static = self._model.runner is not None
        return Distribution(logits, self._banned, is_static, partial(held_tokens, plans)), hidden

    @torch.inference_mode()
    def _trace(self, sequences: list[MaskedSequence]) -> None:
        """Tracing calls the model again, since extra rows in the real call could change a token."""
        plans = [sequence.planner.trace_plan(sequence.request) for sequence in sequences]
        tokens = np.zeros(0, dtype=np.int64)
        entropy = np.zeros(0)
        if any(plan.segments for plan in plans):
            distribution, _ = self._outputs(plans)
            statistics = Statistics(distribution, {"entropy"}, self._clock)
            tokens = statistics.tokens
            entropy = statistics.column("entropy")
        for sequence, plan, (rows, *_) in zip(sequences, plans, row_ranges(plans), strict=True):
            assert sequence.tracer
            seen = plan.parts[0].positions
            sequence.tracer.follow(sequence.canvas.insertions)
            sequence.tracer.observe(sequence.canvas.masks(), seen, tokens[rows], entropy[rows])
