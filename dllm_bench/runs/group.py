"""The calling process's part of a group of runs: what they lack, and the storing of it."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict
from typing import cast

from dllm_bench.engine.results import Job
from dllm_bench.engine.settings import EngineSettings
from dllm_bench.errors import BenchError
from dllm_bench.runs.decoding import DecodingWork, Key, PlannedDecoder, Traced, prompt_hash
from dllm_bench.runs.folder import ERRORS, ITEMS, MANIFEST, SAMPLES, TRACES
from dllm_bench.runs.manifest import manifest_for
from dllm_bench.runs.plan import RunPlan
from dllm_bench.runs.progress import Progress
from dllm_bench.runs.writer import open_run, storage_errors
from dllm_bench.workers.work import Items

TRACE_ONE_IN, MOST_TRACED = 16, 8


class OpenRun:
    """A run that this process has locked."""

    def __init__(self, plan: RunPlan) -> None:
        self.plan = plan
        with ExitStack() as stack:
            self.writer = writer = stack.enter_context(open_run(plan.path))
            stored = writer.folder.manifest if (plan.path / MANIFEST).exists() else None
            asked = {item.id: asdict(item) for item in plan.selection.items}
            writer.rewrite(ITEMS, (writer.folder.read(ITEMS) | asked).values())
            writer.write_manifest(manifest_for(plan, stored))
            if (count := plan.spec.settings.trace_items) is None:
                count = min(math.ceil(len(plan.jobs) / TRACE_ONE_IN), MOST_TRACED)
            self.undecoded = self._lacking(plan.jobs, SAMPLES)
            self.untraced = self._lacking(plan.jobs[:count], TRACES)
            self.close = stack.pop_all().close

    def _lacking(self, jobs: list[Job], log: str) -> dict[str, Job]:
        stored = {line["id"]: line.get("prompt_hash") for line in self.writer.folder.lines(log)}
        return {job.id: job for job in jobs if stored.get(job.id) != prompt_hash(job)}


class RunGroup:
    """One batched run; or timed runs on the same items, which take turns on each item."""

    def __init__(self, runs: list[OpenRun]) -> None:
        self.runs = runs
        self._bars: dict[bool, Progress] = {}  # by whether they count traces

    def work(self, is_remote: bool) -> DecodingWork:
        decoders = [
            PlannedDecoder(
                run.plan.spec.decoder,
                run.plan.identity["decoder_code"] if is_remote else None,
                run.plan.identity["routers"],
            )
            for run in self.runs
        ]
        settings = self.runs[0].plan.spec.settings
        return DecodingWork(
            decoders, EngineSettings(**settings.model_dump(include={*EngineSettings.model_fields}))
        )

    def bundles(self) -> Iterator[Items]:
        runs = self.runs
        if undecoded := sum(len(run.undecoded) for run in runs):
            total = sum(len(run.plan.jobs) for run in runs)
            self._bars[False] = Progress(self._label(), total, done=total - undecoded)
        for turn, job in enumerate(runs[0].plan.jobs):
            # Each decoder is first as often as any other, so none always meets a cold cache.
            order = [(turn + at) % len(runs) for at in range(len(runs))]
            if lacking := [at for at in order if job.id in runs[at].undecoded]:
                yield {Key(at, False, job.id): job for at in lacking}
        if untraced := sum(len(run.untraced) for run in runs):
            self._bars[True] = Progress("  tracing", untraced, is_minor=True)
        for at, run in enumerate(runs):
            for id, job in run.untraced.items():
                yield {Key(at, True, id): job}

    def store(self, results: Items) -> None:
        by_key = cast(dict[Key, object], results)
        for at in {key.run for key in by_key}:
            with storage_errors(self.runs[at].plan.path):
                self._store(self.runs[at], {k: each for k, each in by_key.items() if k.run == at})
        for key in by_key:
            self._bars[key.is_traced].advance()

    def end_progress(self) -> None:
        for bar in self._bars.values():
            bar.close()

    def _store(self, run: OpenRun, results: dict[Key, object]) -> None:
        run.writer.append(SAMPLES, *(each for each in results.values() if isinstance(each, dict)))
        for key, result in results.items():
            if isinstance(result, BenchError):
                cause = "no trace. " * key.is_traced + str(result)
                self._bars[key.is_traced].warn_once(key.id, cause)
                if not key.is_traced:
                    run.writer.append(ERRORS, {"id": key.id, "error": str(result)})
            elif isinstance(result, Traced):
                file = run.writer.write_trace(key.id, result.arrays)
                run.writer.append(TRACES, result.line | {"file": file})

    def _label(self) -> str:
        spec = self.runs[0].plan.spec
        if len(self.runs) == 1:
            options = (f"{k}={v}" for k, v in spec.changed.items() if k.startswith("decoder."))
            return " ".join([spec.label, *options]).replace(" decoder.", " ")
        return f"{spec.names['model']} {spec.names['task']}, {len(self.runs)} decoders in turn"
