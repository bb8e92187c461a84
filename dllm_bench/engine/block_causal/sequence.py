"""An item on a block-causal model: which blocks a pass computes, and which the cache gives.

A block's keys and values depend only on its own tokens and those before it. So the cache is exact
for every block before the first token that has changed since a pass computed it. The blocks from
there on are computed again inside the next pass, which takes no model call of its own.
"""

from collections import Counter
from dataclasses import fields, replace
from typing import Any

import numpy as np

from dllm_bench.engine.arrays import Integers
from dllm_bench.engine.block_causal.canvas import BlockCausalCanvas
from dllm_bench.engine.block_causal.decoder import BlockCausalDecoder
from dllm_bench.engine.block_causal.records import BlockRecords
from dllm_bench.engine.masked.request import Request
from dllm_bench.engine.masked.sequence import MaskedSequence, PassPlan
from dllm_bench.engine.results import Generation, Prompt, Trace
from dllm_bench.engine.settings import EngineSettings
from dllm_bench.errors import DecodeError
from dllm_bench.models.model import MaskedModel, block_ends
from dllm_bench.models.segment import Segment


def common_length(first: Integers, second: Integers) -> int:
    length = min(len(first), len(second))
    differences = np.flatnonzero(first[:length] != second[:length])
    return int(differences[0]) if len(differences) else length


class BlockCausalSequence(MaskedSequence):
    def __init__(
        self,
        prompt: Prompt,
        model: MaskedModel,
        decoder: BlockCausalDecoder,
        settings: EngineSettings,
        trace: bool,
    ) -> None:
        size = decoder.block_length
        gen_length = settings.gen_length
        # The canvas is extended to the end of its last block.
        padding = -(len(prompt.token_ids) + gen_length) % size
        padded = gen_length + padding
        super().__init__(
            prompt, model, decoder, settings.model_copy(update={"gen_length": padded}), trace
        )
        common = {field.name: getattr(self.canvas, field.name) for field in fields(self.canvas)}
        self.canvas = BlockCausalCanvas(**common, gen_length=gen_length, block_length=size)
        self._block_length = size
        self.encoder_passes: Counter[str] = Counter()
        self._records = BlockRecords(self.canvas.blocks(size), self.canvas.mask_id)
        self._cached_tokens = self.prompt_ids[:0]  # those whose keys and values the cache holds
        self.prefill: Segment | None = None  # until the engine has run it
        if decoder.cache != "none":
            self._cache_length = self._offset + padded
            self.cache = self._network.new_cache(self._cache_length)
            self._plan_prefill()

    def release(self) -> None:
        super().release()
        self.prefill = None

    def result(self, static_path: str | None = None, batch_size: int = 1) -> Generation:
        generation = super().result(static_path, batch_size)
        if generation.trace is None:
            return generation
        length = len(generation.token_ids)
        arrays = vars(generation.trace)
        trace = Trace(**{name: array[..., :length] for name, array in arrays.items()})
        return replace(generation, trace=trace)

    def _plan_prefill(self) -> None:
        tokens = self.prompt_ids[: self._block_start(self._offset)]
        self._cached_tokens = tokens
        if len(tokens):
            # A pass needs at least one wanted row.
            self.prefill = self._masked(Segment(tokens, np.arange(1), cache=self.cache))

    def _block_start(self, index: int) -> int:
        return index - index % self._block_length

    def _masked(self, segment: Segment) -> Segment:
        ends = block_ends(segment.positions, self._block_length)
        return replace(segment, stops=np.minimum(ends, segment.start + len(segment.tokens)))

    def _prepare(self, request: Request) -> None:
        if request.kind != "full" or request.sees or request.candidates is not None:
            raise DecodeError(
                "on a block-causal model the engine owns the cache and the attention mask, so a "
                "request cannot have a window, a refresh, shadows, candidates or a rule"
            )
        whole = np.append(self.prompt_ids, self.canvas.tokens)
        last_block_end = block_ends(self._offset + request.positions, self._block_length)[-1]
        stop = min(len(whole), last_block_end)
        first_output = int(self._outputs(request.positions)[0])
        first_change = common_length(self._cached_tokens, whole)
        start = self._block_start(min(first_output, first_change))
        self._indices = np.arange(start, stop)
        if self.cache is not None:
            self._cached_tokens = whole[:stop]
        self.plan = self._plan(request)

    def _computed(self, request: Request) -> Integers:
        return self._indices

    def _plan(self, request: Request) -> PassPlan:
        whole = np.append(self.prompt_ids, self.canvas.tokens)
        start = int(self._indices[0])
        rows = self._outputs(request.positions) - start
        segment = self._masked(Segment(whole[self._indices], rows, start, self.cache))
        return PassPlan([segment], [request.positions], whole[self._offset :])

    def _count_pass(self) -> None:
        self.passes["full" if self.cache is None else "cached"] += 1
        self.computed_positions += len(self._indices)
        self._tokens_before = self.canvas.tokens

    def _record_pass(self) -> None:
        super()._record_pass()
        self._records.add_pass(self.request.positions, self._tokens_before, self.canvas.tokens)

    def _extra_counts(self) -> dict[str, Any]:
        counts = self._records.counts(self.canvas.final_tokens(), self.canvas.committed)
        return super()._extra_counts() | counts | {"encoder_passes": dict(self.encoder_passes)}
