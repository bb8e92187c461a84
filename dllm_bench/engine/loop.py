"""Continuous batching: a new item starts whenever one ends."""

import logging
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from time import perf_counter

from dllm_bench.engine.decoder import BaseDecoder
from dllm_bench.engine.failures import model_failure
from dllm_bench.engine.pairing import passes_for
from dllm_bench.engine.results import Generation, Prompt
from dllm_bench.engine.sequence import Sequence
from dllm_bench.engine.settings import EngineSettings
from dllm_bench.engine.stalls import Timing
from dllm_bench.errors import DecodeError
from dllm_bench.hashing import digest
from dllm_bench.models.card import ModelCard
from dllm_bench.models.devices.hardware import is_out_of_memory, synchronise
from dllm_bench.models.model import Model

logger = logging.getLogger(__name__)
WARM_UP_PASSES = 3
Finished = tuple[Prompt, Generation | DecodeError]


def named_prompts(
    card: ModelCard, token_ids: Iterable[Iterable[int]], settings: EngineSettings
) -> list[Prompt]:
    """A prompt's id is a hash of its tokens, so its random stream does not depend on its index."""
    prompts = []
    seen: Counter[str] = Counter()
    for index, ids in enumerate(map(list, token_ids)):
        card.check_fit(ids, settings.gen_length, f"Prompt {index}")
        key = digest(ids)
        prompts.append(Prompt(f"{key}/{seen[key]}", ids))
        seen[key] += 1
    return prompts


def totals(sequences: list[Sequence]) -> tuple[float, int]:
    """The seconds spent and the positions computed for these sequences so far, prefills too."""
    seconds = sum(sequence.seconds for sequence in sequences)
    counts = [sequence.counts for sequence in sequences]
    positions = sum(each.computed_positions + each.encoded_positions for each in counts)
    return seconds, positions


class Engine:
    def __init__(
        self, model: Model, decoder: BaseDecoder, settings: EngineSettings, trace: bool = False
    ) -> None:
        self._model = model
        self._settings = settings
        self._trace = trace
        self._passes = passes_for(model, decoder, settings)
        self._waiting: deque[Prompt] = deque()
        self._active: list[Sequence] = []
        self._capacity = settings.batch_size
        self._resets = self._model_resets()
        self._failed_in_warm_up: dict[str, DecodeError] = {}  # by the prompt's id
        self.fallbacks: list[str] = []  # the announcements of changes to the batch size

    def run(self, prompts: Iterable[Prompt]) -> Iterator[Finished]:
        """Yield each prompt as it ends, with its generation or its error."""
        self._waiting.extend(prompts)
        while self._has_work:
            yield from self.advance()

    def run_all(
        self, prompts: list[Prompt], on_finish: Callable[[], None] = lambda: None
    ) -> list[Generation]:
        """The generations in the order of `prompts`. The first prompt that fails raises."""
        results = {}
        try:
            for prompt, outcome in self.run(prompts):
                if isinstance(outcome, DecodeError):
                    raise outcome
                results[prompt.id] = outcome
                on_finish()
        finally:
            self.drop_all()
        return [results[prompt.id] for prompt in prompts]

    def add(self, prompt: Prompt) -> None:
        self._waiting.append(prompt)

    def advance(self) -> list[Finished]:
        """Run passes until some prompts end, and return those, or [] if no prompt is left."""
        ended: list[Finished] = []
        while self._has_work and not ended:
            ended = self.step()
        return ended

    def warm_up(self, prompt: Prompt) -> None:
        """A few untimed passes, so that first-call costs stay out of the first item's clock.

        Call it before any prompt is added. An error here becomes that prompt's outcome.
        """
        self.add(prompt)
        for _ in range(WARM_UP_PASSES):
            for _, outcome in self.step():
                if isinstance(outcome, DecodeError):
                    self._failed_in_warm_up[prompt.id] = outcome
            if not self._has_work:
                break
        self.drop_all()

    def drop_all(self) -> None:
        """Forget the prompts that are waiting or in flight."""
        self._restart()
        self._waiting.clear()

    @property
    def _has_work(self) -> bool:
        return bool(self._waiting or self._active)

    def step(self) -> list[Finished]:
        """Fill the batch, run one pass, and return the prompts that have ended."""
        if self._resets != self._model_resets():
            self._restart()
        while self._waiting and len(self._active) < self._capacity:
            prompt = self._waiting.popleft()
            try:
                self._active.append(self._start(prompt))
            except DecodeError as error:
                return [(prompt, error)]
            except Exception as error:  # making room for a cache can run out of memory
                if not self._can_start_again(error, len(self._active) + 1):
                    return [(prompt, self._failure(error, batch=1))]
                self._waiting.appendleft(prompt)
                self._restart()
                return []
        return self._run_pass()

    def _start(self, prompt: Prompt) -> Sequence:
        if prompt.id in self._failed_in_warm_up:
            raise self._failed_in_warm_up.pop(prompt.id)
        synchronise(self._model.devices)
        started = perf_counter()
        sequence = self._passes.start(prompt, self._settings, self._trace)
        sequence.advance(None)
        sequence.seconds += perf_counter() - started
        return sequence

    def _run_pass(self) -> list[Finished]:
        active = self._active
        runner = self._model.runner
        if runner:
            runner.start_pass(is_batched=self._settings.batch_size > 1)
        seconds_before, positions_before = totals(active)
        try:
            failures = self._passes.run(active)
        except Exception as error:
            if self._can_start_again(error, len(active)):
                self._restart()
                return []
            failures = dict.fromkeys(active, self._failure(error, len(active)))
        if self._resets != self._model_resets():
            return []  # the path changed, and no item may be timed on two
        seconds, positions = totals(active)
        timing = Timing(seconds - seconds_before, 1, positions - positions_before)
        for sequence in active:
            sequence.pass_timings.append((timing, len(active)))
        return self._take_ended(failures)

    def _take_ended(self, failures: dict[Sequence, DecodeError]) -> list[Finished]:
        ended = [each for each in self._active if each.is_done or each in failures]
        self._active = [each for each in self._active if each not in ended]
        finished: list[Finished] = []
        for sequence in ended:
            sequence.release()
            if sequence in failures:
                finished.append((sequence.prompt, failures[sequence]))
            else:
                result = sequence.result(self._path_of(sequence), self._capacity)
                finished.append((sequence.prompt, result))
        return finished

    def _path_of(self, sequence: Sequence) -> str | None:
        runner = self._model.runner
        if runner is None:
            return None
        return runner.path_without_graphs if sequence.has_left_graphs else runner.path

    def _can_start_again(self, error: Exception, batch: int) -> bool:
        """Only a lack of memory halves the batch. The model may also have left its static pass."""
        if not is_out_of_memory(error):
            return self._resets != self._model_resets()
        runner = self._model.runner
        is_relieved = runner is not None and runner.relieve_memory(batch == 1)
        if batch == 1:
            return is_relieved
        self._capacity = batch // 2
        self._announce(
            f"A batch of {batch} ran out of memory. "
            f"Decoding continues with a batch size of {self._capacity}."
        )
        return True

    def _failure(self, error: Exception, batch: int) -> DecodeError:
        if is_out_of_memory(error) and self._capacity < self._settings.batch_size:
            self._capacity = self._settings.batch_size
            self._announce(
                "One item does not fit in memory even alone. "
                f"The others return to a batch size of {self._capacity}."
            )
        return model_failure(error, batch)

    def _announce(self, change: str) -> None:
        if change not in self.fallbacks:
            self.fallbacks.append(change)
            logger.warning("%s", change)

    def _model_resets(self) -> int:
        return self._model.runner.resets if self._model.runner else 0

    def _restart(self) -> None:
        """The items in flight start again. That frees their caches, and gives the same answers."""
        for sequence in reversed(self._active):
            sequence.release()
            self._waiting.appendleft(sequence.prompt)
        self._active = []
        self._resets = self._model_resets()
