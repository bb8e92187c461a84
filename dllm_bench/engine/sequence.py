"""One item being decoded, on any kind of model: its decoder's generator, counters and clocks."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np

from dllm_bench.blame import places_of
from dllm_bench.engine.arrays import Integers, answer_length
from dllm_bench.engine.counts import Counts, PassRecord
from dllm_bench.engine.decoder import BaseDecoder
from dllm_bench.engine.failures import (
    DECODER_FAULTS,
    decoder_failure,
    definition_of,
    is_machine_fault,
    paused_at,
)
from dllm_bench.engine.results import Generation, Prompt, Trace
from dllm_bench.engine.stalls import Timing, excess_seconds
from dllm_bench.engine.tracer import Tracer
from dllm_bench.engine.watchdog import Turn
from dllm_bench.errors import DecodeError
from dllm_bench.models.card import ModelCard
from dllm_bench.models.devices.hardware import synchronise
from dllm_bench.models.model import Model

BAD_LOGITS = "The model gave NaN or infinite logits. Check its weights, or use a wider model.dtype."
SLOW_PASS_FACTOR = 5
ENDED = object()  # in place of a request, once the generator has returned


class AnyCanvas(Protocol):
    length: int
    max_length: int
    committed: int

    @property
    def recorded(self) -> dict[str, float]: ...

    def answer_is_final(self) -> bool: ...

    def final_tokens(self) -> Integers:
        """The whole canvas, with an end token wherever nothing was committed."""

    def open_positions(self) -> Integers: ...


class Sequence(ABC):
    canvas: AnyCanvas
    request: Any

    def __init__(
        self,
        prompt: Prompt,
        card: ModelCard,
        decoder: BaseDecoder,
        canvas: AnyCanvas,
        stop_at_eos: bool,
        trace: bool,
    ) -> None:
        self.prompt = prompt
        self._card = card
        self._decoder = decoder
        self.canvas = canvas
        self._stops_at_eos = stop_at_eos or decoder.stops_at_eos
        self.tracer = Tracer(canvas.max_length) if trace else None
        self.is_done = False
        self.has_left_graphs = False  # whether a CUDA graph could not serve one of its requests
        self._decoding: Any = None  # the decoder's generator
        self._turn = Turn(decoder.max_seconds_between_passes)
        self.seconds = 0.0
        self.decode_seconds = 0.0
        self.model_seconds = 0.0
        self.device_seconds: dict[str, float] = defaultdict(float)  # denoising, and encoder
        self.counts = Counts()
        self._idle_passes = 0
        self._fewest_open = canvas.max_length
        self._most_committed = 0
        self.pass_timings: list[tuple[Timing, int]] = []  # each pass's timing and batch size

    @property
    @abstractmethod
    def _decode(self) -> Callable[[Any], Generator[Any, Any, None]]:
        """The decoder's method that makes a generator from the canvas."""

    @abstractmethod
    def _pass_record(self) -> PassRecord:
        """The record of the pass that has just served `request`."""

    @abstractmethod
    def _accept(self, request: object) -> None:
        """Prepare for the request's pass, or raise a DecodeError if it may not be asked for."""

    @abstractmethod
    def _note_commits(self) -> None:
        """Note what the decoder has made of a pass's reply."""

    @abstractmethod
    def release(self) -> None:
        """Give up the cache now: a failure's traceback could keep this object for long."""

    def _extra_counts(self) -> dict[str, Any]:
        return {}

    def advance(self, reply: object) -> None:
        """Send the decoder its reply (None to start it), and store its next request."""
        self._take_turn(self._start if reply is None else self._answer, reply)

    def blame(self, error: BaseException) -> DecodeError:
        """The item's error, for an exception that its decoder raised or provoked."""
        decoder = self._decoder
        places = paused_at(self._decoding, decoder) + places_of(error, type(decoder).__module__)
        if not places:  # its generator has ended, or it never made one
            places = definition_of(self._decode)
        return decoder_failure(decoder, error, places)

    def _take_turn(self, step: Callable[[Any], None], value: object) -> None:
        """Run a step of the decoder, which is to blame for what goes wrong in it."""
        try:
            with self._turn:
                step(value)
        except DECODER_FAULTS as error:
            if is_machine_fault(error):
                raise
            raise self.blame(error) from error

    def _start(self, _: None) -> None:
        self._decoding = self._decode(self.canvas)
        if not isinstance(self._decoding, Generator):
            raise DecodeError("its method must be a generator, which yields each request")
        self._resume(None)

    def _answer(self, reply: object) -> None:
        self.counts.add(self._pass_record())
        self._resume(reply)

    def _resume(self, value: object) -> None:
        try:
            request = self._decoding.send(value)
        except StopIteration:
            request = ENDED
        if request is ENDED:
            self._finish()
        else:
            self._handle(request)

    def _handle(self, request: object) -> None:
        if self._stops_at_eos and self.canvas.answer_is_final():
            self._stop()
            return
        if self._follows_a_pass:
            self._note_commits()
            self._check_progress()
        self._fewest_open = min(self._fewest_open, self._open_count)
        self._most_committed = max(self._most_committed, self.canvas.committed)
        self._accept(request)
        self.request = request

    def _finish(self) -> None:
        if self._open_count:
            when = "" if self.counts.records else " without a pass, and"
            raise DecodeError(f"it ended{when} with {self._open_count} positions still open")
        self._stop()

    def _stop(self) -> None:
        if not self.counts.records:
            raise DecodeError("it ended without a pass of the model")
        if self._follows_a_pass:
            self._note_commits()
        self.is_done = True

    @property
    def _follows_a_pass(self) -> bool:
        """It does not at the start, or if a prefill gave the reply."""
        return bool(self.counts.records) and self.counts.records[-1].is_pass

    @property
    def _open_count(self) -> int:
        return self.canvas.length - self.canvas.committed

    def _check_progress(self) -> None:
        # Against the best so far, since remasking and committing in turn is no progress. A canvas
        # that grows has more open positions, and one that is cut has fewer committed ones.
        has_fewer_open = self._open_count < self._fewest_open
        has_more_committed = self.canvas.committed > self._most_committed
        if has_fewer_open or has_more_committed:
            self._idle_passes = 0
            return
        self._idle_passes += 1
        if self._idle_passes > self._decoder.max_idle_passes(self.canvas.max_length):
            raise DecodeError(
                f"it made no progress in {self._idle_passes} passes, with {self._open_count} "
                "positions open. If that is intended, override its max_idle_passes"
            )

    def result(self, static_path: str | None = None, batch_size: int = 1) -> Generation:
        tokens = self.canvas.final_tokens()
        answer_tokens = answer_length(tokens, self._card.end_ids)
        return Generation(
            text=self._card.codec.decode(tokens[:answer_tokens].tolist()),
            token_ids=tokens.tolist(),
            prompt_ids=[int(token) for token in self.prompt.token_ids],
            answer_tokens=answer_tokens,
            committed_tokens=self.canvas.committed,
            **self.counts.totals(),
            seconds=self.seconds,
            decode_seconds=self.decode_seconds,
            model_seconds=self.model_seconds,
            trace=self._trace(len(tokens)),
            **self._extra_counts(),
            device_seconds=self.device_seconds.get("denoising"),
            encoder_device_seconds=self.device_seconds.get("encoder"),
            stalled_seconds=self._stalled_seconds(),
            static_path=static_path,
            ended=answer_tokens < len(tokens),
            batch_size=batch_size,
            recorded=dict(self.canvas.recorded),
        )

    def _trace(self, length: int) -> Trace | None:
        if not self.tracer:
            return None
        return self.tracer.finish(length, self.canvas.open_positions())

    def _stalled_seconds(self) -> float:
        """The item's share of the time that its abnormally slow passes lost."""
        timings = [timing for timing, _ in self.pass_timings]
        batch_sizes = [batch_size for _, batch_size in self.pass_timings]
        excesses = excess_seconds(timings, SLOW_PASS_FACTOR)
        return float(np.divide(excesses, batch_sizes).sum())


def share_time(
    sequences: list[Any], model_seconds: float, decode_seconds: float, on_device: float | None
) -> None:
    """A pass's time goes to its items in equal parts."""
    for sequence in sequences:
        if on_device is not None:
            sequence.device_seconds["denoising"] += on_device / len(sequences)
        sequence.model_seconds += model_seconds / len(sequences)
        sequence.decode_seconds += decode_seconds / len(sequences)
        sequence.seconds += decode_seconds / len(sequences)


def share_encoding_time(sequences: list[Any], seconds: float, on_device: float | None) -> None:
    """A prefill or a cache append counts in its items' time, but not as denoising."""
    for sequence in sequences:
        sequence.seconds += seconds / len(sequences)
        if on_device is not None:
            sequence.device_seconds["encoder"] += on_device / len(sequences)


@contextmanager
def timed_encoding(model: Model, sequences: list[Any]) -> Iterator[None]:
    clock = model.clock
    started = clock.now()
    clock.start_device()
    yield
    clock.stop_device()
    synchronise(model.devices)
    share_encoding_time(sequences, clock.now() - started, clock.device_seconds())
