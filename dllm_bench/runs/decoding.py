"""A worker's side of a group of runs: it decodes items, and returns what is to be stored."""

from dataclasses import asdict, dataclass
from typing import NamedTuple, cast

import numpy as np

from dllm_bench.config.spec import RunSettings
from dllm_bench.engine.decoder import BaseDecoder
from dllm_bench.engine.loop import Engine
from dllm_bench.engine.results import UNSEEN, Generation, Prompt
from dllm_bench.errors import BenchError, CheckpointError, ConfigError
from dllm_bench.hashing import digest
from dllm_bench.metrics.traces import trace_counts
from dllm_bench.models.devices.hardware import devices_name
from dllm_bench.models.model import Model
from dllm_bench.runs.full_batch import Fillers, check_context
from dllm_bench.runs.memory import MemoryMeter
from dllm_bench.runs.run_plan import router_hashes
from dllm_bench.runs.work import Items
from dllm_bench.store.jsonl import Line
from dllm_bench.user_code import code_hash, would_import_edited_code

PEAK_MEMORY = "peak_memory_bytes"


class Key(NamedTuple):
    run: int  # its place in the group
    is_traced: bool
    id: str
    attempt: int = 0  # above 0 for what is timed again after all the other items


@dataclass(frozen=True)
class TraceRecord:
    line: Line
    arrays: dict[str, np.ndarray]


def prompt_hash(prompt: Prompt) -> str:
    return digest(list(prompt.token_ids))[:16]


def sample_line(prompt: Prompt, generation: Generation, device: str) -> Line:
    counts = dict(vars(generation))
    del counts["trace"]
    prompt_tokens = len(counts.pop("prompt_ids"))
    head = {"id": prompt.id, "prompt_hash": prompt_hash(prompt), "prompt_tokens": prompt_tokens}
    serving_passes = generation.passes + sum(generation.encoder_passes.values())
    counts = {key: value for key, value in counts.items() if value is not None}
    return head | counts | {"serving_passes": serving_passes, "device": device}


def trace_record(prompt: Prompt, generation: Generation, model: Model) -> TraceRecord:
    """The record holds the text of each token too, so that a replay needs no tokenizer."""
    trace = generation.trace
    tokens = np.array(generation.token_ids)
    assert trace
    arrays = {name: array for name, array in asdict(trace).items() if array is not None}
    written = np.append(arrays.get("canvas", tokens), tokens)
    seen = np.setdiff1d(np.append(trace.top_token, written), [UNSEEN])
    arrays |= {
        "token_ids": tokens,
        "answer_tokens": np.array(generation.answer_tokens),
        "text": np.array(generation.text),
        "piece_ids": seen,
        "pieces": np.array([model.card.codec.piece(token) for token in seen.tolist()]),
    }
    counts = trace_counts(trace, generation.token_ids[: generation.answer_tokens])
    return TraceRecord({"id": prompt.id, "prompt_hash": prompt_hash(prompt)} | counts, arrays)


@dataclass(frozen=True)
class PlannedDecoder:
    decoder: BaseDecoder
    settings: RunSettings
    model: int  # its place among the work's models
    code_hash: str | None
    router_hashes: dict[str, str]
    weight_bytes: int
    starts_afresh: bool  # see MemoryMeter

    def engine(self, model: Model, trace: bool) -> Engine:
        """A worker reads the decoder's files later than the planner did, so they are checked."""
        cls = type(self.decoder)
        if code_hash(cls) != self.code_hash or would_import_edited_code(cls):
            raise ConfigError("The decoder's code has changed since the command started.")
        if router_hashes(self.decoder, model.card, self.settings) != self.router_hashes:
            raise CheckpointError("The routers have changed since the command started.")
        return Engine(model, self.decoder, self.settings, trace)


@dataclass(frozen=True)
class DecodingWork:
    decoders: list[PlannedDecoder]  # one for each run

    @property
    def capacity(self) -> int:
        return self.decoders[0].settings.batch_size

    def start(self, *models: Model) -> "DecodingSession":
        return DecodingSession(self, models)


class DecodingSession:
    """It works on its oldest item's run, so timed runs take turns in the order of their items."""

    def __init__(self, work: DecodingWork, models: tuple[Model, ...]) -> None:
        self._work = work
        self._models = [models[planned.model] for planned in work.decoders]  # one for each run
        self._device = devices_name(models[0].devices)
        self._engines: dict[tuple[int, bool], Engine] = {}  # by the run, and whether it traces
        self._meters: dict[int, MemoryMeter] = {}  # only the run that has the turn has one
        self._held: dict[Key, Prompt] = {}
        self._started: set[Key] = set()  # the held items that an engine has
        self._fillers = Fillers()

    def step(self, items: Items) -> Items:
        self._held |= cast(dict[Key, Prompt], items)
        oldest = next(iter(self._held))
        results = self._start_items(oldest) or self._advance(oldest)
        for key in cast(dict[Key, object], results):
            del self._held[key]
            self._started.discard(key)
        return results

    def _start_items(self, oldest: Key) -> Items:
        """Starts the held items that share an engine with the oldest. Returns those refused."""
        refused: Items = {}
        for key, prompt in self._held.items():
            if key not in self._started and key[:2] == oldest[:2]:
                try:
                    self._take_turn(key)
                    self._engine(key, prompt).add(prompt)
                except BenchError as error:  # one decoder's fault, which must not stop the others
                    refused[key] = error
                else:
                    self._started.add(key)
        return refused

    def _take_turn(self, key: Key) -> None:
        if key.is_traced or key.run in self._meters:
            return
        is_first_turn = (key.run, False) not in self._engines
        starts_afresh = is_first_turn and self._work.decoders[key.run].starts_afresh
        self._meters = {key.run: MemoryMeter(self._models[key.run], starts_afresh)}

    def _advance(self, oldest: Key) -> Items:
        engine = self._engines[oldest.run, oldest.is_traced]
        settings = self._work.decoders[oldest.run].settings
        if settings.full_batch and not oldest.is_traced:
            prompts = [prompt for key, prompt in self._held.items() if key in self._started]
            finished = self._fillers.advance(engine, prompts, settings.batch_size)
        else:
            finished = engine.advance()
        results: Items = {}
        for prompt, outcome in finished:
            key = oldest._replace(id=prompt.id)
            if isinstance(outcome, BenchError):
                results[key] = outcome
            elif key.is_traced:
                results[key] = trace_record(prompt, outcome, self._models[key.run])
            else:
                results[key] = self._sample(key, prompt, outcome, engine)
        return results

    def _sample(self, key: Key, prompt: Prompt, generation: Generation, engine: Engine) -> Line:
        sample = sample_line(prompt, generation, self._device)
        runner = self._models[key.run].runner
        if runner and runner.fallbacks:
            sample["fallbacks"] = list(runner.fallbacks)
        if engine.fallbacks:
            sample["halvings"] = list(engine.fallbacks)
        rise = self._meters[key.run].rise()
        if rise is not None:
            sample[PEAK_MEMORY] = self._work.decoders[key.run].weight_bytes + rise
        return sample

    def _engine(self, key: Key, prompt: Prompt) -> Engine:
        planned = self._work.decoders[key.run]
        model = self._models[key.run]
        if planned.settings.full_batch:
            check_context(model.card, prompt, planned.settings.gen_length)
        engine_key = (key.run, key.is_traced)
        if engine_key not in self._engines:
            self._engines[engine_key] = planned.engine(model, key.is_traced)
            if not key.is_traced:
                self._engines[engine_key].warm_up(prompt)
                self._meters[key.run].leave_out_warm_up()
        return self._engines[engine_key]
