"""An item on a uniform-state model: its canvas, its cache, and the counts for each block."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dllm_bench.engine.arrays import Flags, Integers, answer_length
from dllm_bench.engine.counts import PassRecord
from dllm_bench.engine.decoder import BlockDecoder, BlockDecoding
from dllm_bench.engine.results import Prompt
from dllm_bench.engine.sequence import Sequence
from dllm_bench.engine.settings import EngineSettings
from dllm_bench.engine.uniform.canvas import Block, BlockCanvas, Denoising
from dllm_bench.errors import DecodeError
from dllm_bench.hashing import seed_from
from dllm_bench.models.card import UniformCard
from dllm_bench.models.flops import GemmaFlops


def block_random(seed: int, item: str, block: int) -> np.random.Generator:
    return np.random.default_rng(seed_from(seed, item, block))


def form_of(signal: Any) -> list[object]:
    return [getattr(signal, name, None) for name in ("shape", "device")]


@dataclass
class BlockRecord:
    passes: int = 0  # as the current block
    warm_up_passes: int = 0
    # Around its first pass as the current block.
    tokens_before: Integers | None = None
    tokens_after: Integers | None = None
    accepted: Flags | None = None

    def counts(self, final: Integers) -> dict[str, int]:
        """`final` holds the block's part of the answer; what follows the end token is left out."""
        if self.tokens_before is None or self.tokens_after is None:
            # It had no pass of its own, but ended together with an earlier block.
            self.tokens_before = self.tokens_after = final
        accepted = False if self.accepted is None else self.accepted[: len(final)]
        held = self.tokens_after[: len(final)] == final
        return {
            "passes": self.passes,
            "warm_up_passes": self.warm_up_passes,
            "positions": len(final),
            "final_on_entry": int((self.tokens_before[: len(final)] == final).sum()),
            "final_after_first_pass": int(held.sum()),
            "first_accepted": int(np.sum(accepted)),
            "first_survived": int((held & accepted).sum()),
        }


class UniformSequence(Sequence):
    canvas: BlockCanvas
    request: Denoising
    _decoder: BlockDecoder
    _current: tuple[Block, BlockRecord]  # in the latest pass

    def __init__(
        self,
        prompt: Prompt,
        card: UniformCard,
        decoder: BlockDecoder,
        settings: EngineSettings,
        trace: bool,
        flops: GemmaFlops | None = None,
    ) -> None:
        canvas = BlockCanvas(
            settings.gen_length,
            decoder.canvas_length,
            card.vocabulary,
            card.end_ids,
            lambda block: block_random(settings.seed, prompt.id, block),
        )
        super().__init__(prompt, card, decoder, canvas, settings.stop_at_eos, trace)
        self._flops = flops
        self.cache: Any = None
        self.cached = 0  # how many tokens of the prompt and the canvas the cache holds
        self._signal_form: list[object] | None = None  # known from the first reply
        self._records: defaultdict[int, BlockRecord] = defaultdict(BlockRecord)

    @property
    def _decode(self) -> Callable[[BlockCanvas], BlockDecoding]:
        return self._decoder.decode_blocks

    @property
    def needs_encoding(self) -> bool:
        return self.cached < len(self.prompt.token_ids) + self.canvas.committed

    def unencoded_tokens(self) -> Integers:
        committed = self.canvas.final_tokens()[: self.canvas.committed]
        return np.concatenate([self.prompt.token_ids, committed])[self.cached :]

    def store(self, cache: Any, added: int) -> None:
        """Take the cache that an encoder pass has extended by this many tokens."""
        flops = self._flops.encode(added, self.cached) if self._flops else 0
        self.counts.add(PassRecord("append" if self.cached else "prefill", added, flops))
        self.cache = cache
        self.cached += added

    def release(self) -> None:
        self.cache = None

    def advance(self, reply: Any) -> None:
        if reply:
            self._signal_form = form_of(reply[0].signal)
            self._enter_blocks()
        super().advance(reply)

    def _pass_record(self) -> PassRecord:
        live = len(self.canvas.live)
        positions = live * self.canvas.block_size
        flops = self._flops.denoise(positions, self.cached) if self._flops else 0
        return PassRecord("denoise", positions, flops, live_blocks=live)

    def _enter_blocks(self) -> None:
        """Count a pass for each live block, before the decoder changes them."""
        first = self.canvas.committed // self.canvas.block_size
        block = self.canvas.live[0]
        record = self._records[first]
        self._current = (block, record)
        if not record.passes:
            record.tokens_before = self.canvas.block_tokens(block.tokens)
        record.passes += 1
        for later in range(first + 1, first + len(self.canvas.live)):
            self._records[later].warm_up_passes += 1

    def _note_commits(self) -> None:
        block, record = self._current
        if record.passes == 1:
            record.tokens_after = self.canvas.block_tokens(block.tokens)
            if block.accepted is not None:
                record.accepted = np.full(self.canvas.block_size, block.accepted, dtype=bool)

    def _accept(self, request: object) -> None:
        """The decoder updates the live blocks itself, so all that the model reads is checked."""
        canvas = self.canvas
        if not isinstance(request, Denoising):
            raise DecodeError("it must yield the result of canvas.denoise(...)")
        if not canvas.live or len(request.temperatures) != len(canvas.live):
            raise DecodeError("it must give one temperature for each live block")
        if not all(0 < temperature < math.inf for temperature in request.temperatures):
            raise DecodeError("it gave a temperature that is not a number above 0")
        if canvas.committed + len(canvas.live) * canvas.block_size > canvas.length:
            raise DecodeError("it has live blocks past the end of the canvas")
        for block in canvas.live:
            if np.shape(block.tokens) != canvas.block_tokens(block.tokens).shape:
                raise DecodeError("it gave a live block that lacks a token for each position")
            if block.signal is None or self._signal_form is None:
                continue
            if form_of(block.signal) != self._signal_form:
                raise DecodeError("it gave a signal that lacks a prediction's shape or device")

    def _extra_counts(self) -> dict[str, Any]:
        tokens = self.canvas.final_tokens()
        answer = tokens[: answer_length(tokens, self._card.end_ids) + 1]
        size = self.canvas.block_size
        blocks = [
            self._records[start // size].counts(answer[start : start + size])
            for start in range(0, self.canvas.committed, size)
        ]
        return {"blocks": blocks}
