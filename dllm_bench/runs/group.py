"""The main process's side of a group of runs: it finds their missing items, and stores results."""

import logging
import math
import secrets
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict
from typing import cast

from dllm_bench.engine.results import Prompt
from dllm_bench.errors import BenchError, DecodeError
from dllm_bench.metrics.timing import stalled_keys
from dllm_bench.models.static.runner import warn_once
from dllm_bench.progress import Progress
from dllm_bench.runs.decoding import DecodingWork, Key, PlannedDecoder, TraceRecord, prompt_hash
from dllm_bench.runs.manifest import manifest_for
from dllm_bench.runs.plan import RunPlan
from dllm_bench.runs.work import Items
from dllm_bench.store.folder import ERRORS, ITEMS, SAMPLES, TRACES
from dllm_bench.store.jsonl import Line
from dllm_bench.store.writer import open_run, storage_errors

logger = logging.getLogger(__name__)
TRACE_ONE_IN, MOST_TRACED = 16, 8
MOST_RETIMINGS = 2


def error_line(id: str, error: BenchError) -> Line:
    line = {"id": id, "error": str(error), "by_decoder": False, "traceback": None}
    if isinstance(error, DecodeError):
        line |= {"by_decoder": error.by_decoder, "traceback": error.traceback}
    return line


class OpenRun:
    """A run that this process has locked."""

    def __init__(self, plan: RunPlan, items: int | None = None) -> None:
        """With `items`, only the first so many are decoded now."""
        self.plan, self.prompts = plan, plan.prompts[:items]
        with ExitStack() as stack:
            self.writer = writer = stack.enter_context(open_run(plan.path))
            stored = writer.stored_manifest()
            asked = {item.id: asdict(item) for item in plan.selection.items}
            writer.rewrite(ITEMS, (writer.folder.read(ITEMS) | asked).values())
            writer.write_manifest(manifest_for(plan, stored))
            if (count := plan.spec.settings.trace_items) is None:
                count = min(math.ceil(len(plan.prompts) / TRACE_ONE_IN), MOST_TRACED)
            if len(self.prompts) < len(plan.prompts):
                count = min(count, math.ceil(len(self.prompts) / 4))  # a trace costs two decodes
            self.undecoded = self._missing(self.prompts, SAMPLES)
            self.untraced = self._missing(plan.prompts[:count], TRACES)
            self.close = stack.pop_all().close

    def stalled(self) -> Iterator[Prompt]:
        """The items to time again."""
        if not self.plan.identity["timed"]:
            return
        prompts = {prompt.id: prompt for prompt in self.prompts}
        samples = self.writer.folder.read(SAMPLES)
        for id in stalled_keys(samples):
            sample = samples[id]
            has_tries_left = len(sample.get("discarded_seconds", [])) < MOST_RETIMINGS
            # What an earlier release stored is never decoded again; the report names its stalls.
            if id in prompts and "timing_id" in sample and has_tries_left:
                yield prompts[id]

    def keep_faster(self, again: Line) -> None:
        """A stall can only add time, so the faster of an item's two timings is the truer."""
        samples = self.writer.folder.read(SAMPLES)
        before = samples[again["id"]]
        faster, slower = sorted((again, before), key=lambda sample: sample["seconds"])
        discarded = [*before.get("discarded_seconds", []), slower["seconds"]]
        samples[again["id"]] = faster | {"discarded_seconds": discarded}
        self.writer.rewrite(SAMPLES, samples.values())
        logger.warning(
            "Item %s of %s took %.2f s, far out of line with its work. Timed again, it took "
            "%.2f s, and the faster timing is kept.",
            *(again["id"], self.plan.spec.label, before["seconds"], again["seconds"]),
        )

    def _missing(self, prompts: list[Prompt], log: str) -> dict[str, Prompt]:
        stored = {line["id"]: line.get("prompt_hash") for line in self.writer.folder.lines(log)}
        return {
            prompt.id: prompt for prompt in prompts if stored.get(prompt.id) != prompt_hash(prompt)
        }


class RunGroup:
    """One batched run; or timed runs on the same items, which take turns on each item."""

    def __init__(self, runs: list[OpenRun], is_minor: bool = False) -> None:
        """A minor group gets a progress bar only if it takes long."""
        self.runs, self._is_minor = runs, is_minor
        self._bars: dict[bool, Progress] = {}  # by whether they count traces
        self._timing_id = secrets.token_hex(4)  # marks the samples that were timed in turn
        self._bundles = self._missing_bundles()
        self._retimings: deque[Items] = deque()
        self._untimed = sum(len(run.undecoded) for run in runs)  # results still to come
        self._attempt = 0
        self._look_for_stalls()

    def __iter__(self) -> Iterator[Items]:
        return self

    def __next__(self) -> Items:
        """The next bundle. After the last there may be more, once a result shows a stall."""
        return self._retimings.popleft() if self._retimings else next(self._bundles)

    def work(self) -> DecodingWork:
        decoders = [
            PlannedDecoder(
                run.plan.spec.decoder,
                run.plan.identity["decoder_code"],
                run.plan.identity["routers"],
            )
            for run in self.runs
        ]
        return DecodingWork(decoders, self.runs[0].plan.spec.settings)

    def _missing_bundles(self) -> Iterator[Items]:
        runs = self.runs
        if undecoded := sum(len(run.undecoded) for run in runs):
            total = sum(len(run.prompts) for run in runs)
            self._bars[False] = Progress(self._label(), total, total - undecoded, self._is_minor)
        longest = max(runs, key=lambda run: len(run.prompts))
        for turn, prompt in enumerate(longest.prompts):
            # Each decoder is first as often as any other, so none always meets a cold cache.
            order = [(turn + at) % len(runs) for at in range(len(runs))]
            if missing := [at for at in order if prompt.id in runs[at].undecoded]:
                yield {Key(at, False, prompt.id): prompt for at in missing}
        if untraced := sum(len(run.untraced) for run in runs):
            self._bars[True] = Progress("  tracing", untraced, is_minor=True)
        for at, run in enumerate(runs):
            for id, prompt in run.untraced.items():
                yield {Key(at, True, id): prompt}

    def store(self, results: Items) -> None:
        by_key = cast(dict[Key, object], results)
        for at in {key.run for key in by_key}:
            with storage_errors(self.runs[at].plan.path):
                self._store(self.runs[at], {key: by_key[key] for key in by_key if key.run == at})
        for key in by_key:
            if not key.attempt:
                self._bars[key.is_traced].advance()
        if timed := [key for key in by_key if not key.is_traced]:
            self._untimed -= len(timed)
            if not any(key.attempt and isinstance(by_key[key], BenchError) for key in timed):
                self._look_for_stalls()

    def end_progress(self) -> None:
        for bar in self._bars.values():
            bar.close()

    def _look_for_stalls(self) -> None:
        """Waits until every item is timed, because the usual speed is known only then."""
        if not self._untimed:
            self._attempt += 1
            for at, run in enumerate(self.runs):
                for prompt in run.stalled():
                    self._retimings.append({Key(at, False, prompt.id, self._attempt): prompt})
            self._untimed = len(self._retimings)

    def _store(self, run: OpenRun, results: dict[Key, object]) -> None:
        stamp = {"timing_id": self._timing_id} if run.plan.identity["timed"] else {}
        samples = {key: line | stamp for key, line in results.items() if isinstance(line, dict)}
        run.writer.append(SAMPLES, *(sample for key, sample in samples.items() if not key.attempt))
        for stored in samples.values():
            for fallback in stored.get("fallbacks", []):
                warn_once(fallback)  # a worker's own log does not reach the terminal
        for key, result in results.items():
            if key.attempt:
                if key in samples:  # otherwise the first timing stands, and is reported as stalled
                    run.keep_faster(samples[key])
            elif isinstance(result, BenchError):
                cause = "Its trace failed. " * key.is_traced + str(result)
                self._bars[key.is_traced].warn_once(key.id, cause)
                if not key.is_traced:
                    run.writer.append(ERRORS, error_line(key.id, result))
            elif isinstance(result, TraceRecord):
                file = run.writer.write_trace(key.id, result.arrays)
                run.writer.append(TRACES, result.line | {"file": file})

    def _label(self) -> str:
        spec = self.runs[0].plan.spec
        if len(self.runs) == 1:
            options = (f"{k}={v}" for k, v in spec.changed.items() if k.startswith("decoder."))
            return " ".join([spec.label, *options]).replace(" decoder.", " ")
        return f"{spec.names['model']} {spec.names['task']}, {len(self.runs)} decoders in turn"
