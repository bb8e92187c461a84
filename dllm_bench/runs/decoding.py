"""Decodes what a run still lacks, storing each item as it ends."""

import math
from collections.abc import Callable
from dataclasses import asdict

from dllm_bench.engine.loop import Engine
from dllm_bench.engine.results import Generation, Job
from dllm_bench.errors import DecodeError
from dllm_bench.hashing import digest
from dllm_bench.metrics.traces import trace_counts
from dllm_bench.models.hardware import devices_name
from dllm_bench.models.model import Model
from dllm_bench.runs.folder import ERRORS, SAMPLES, TRACES
from dllm_bench.runs.jsonl import Line
from dllm_bench.runs.plan import RunPlan
from dllm_bench.runs.progress import Progress
from dllm_bench.runs.writer import RunWriter

TRACE_ONE_IN, MOST_TRACED = 16, 8
GetModel = Callable[[], Model]  # called only if there is something to decode


def prompt_hash(job: Job) -> str:
    return digest(list(job.prompt_ids))[:16]


def lacking(jobs: list[Job], stored: dict[str, Line]) -> list[Job]:
    return [job for job in jobs if stored.get(job.id, {}).get("prompt_hash") != prompt_hash(job)]


def sample_line(job: Job, generation: Generation, device: str) -> Line:
    counts = asdict(generation)
    del counts["trace"]
    prompt_tokens = len(counts.pop("prompt_ids"))
    head = {"id": job.id, "prompt_hash": prompt_hash(job), "prompt_tokens": prompt_tokens}
    serving_passes = generation.passes + sum(generation.encoder_passes.values())
    return head | counts | {"serving_passes": serving_passes, "device": device}


def decode_samples(plan: RunPlan, run: RunWriter, get_model: GetModel) -> None:
    spec = plan.spec
    if not (jobs := lacking(plan.jobs, run.folder.read(SAMPLES))):
        return
    model = get_model()
    engine, device = Engine(model, spec.decoder, spec.settings), devices_name(model.devices)
    engine.warm_up(jobs[0])
    with Progress(spec.label, len(plan.jobs), done=len(plan.jobs) - len(jobs)) as progress:
        for ended in engine.run_by_pass(jobs):
            finished = [(job, each) for job, each in ended if isinstance(each, Generation)]
            run.append(SAMPLES, *(sample_line(job, each, device) for job, each in finished))
            for job, outcome in ended:
                if isinstance(outcome, DecodeError):
                    run.append(ERRORS, {"id": job.id, "error": str(outcome)})
                    progress.warn_once(job.id, str(outcome))
                progress.advance()


def decode_traces(plan: RunPlan, run: RunWriter, get_model: GetModel) -> None:
    """Decode the first few items again, off the clock."""
    spec, finished = plan.spec, run.folder.read(SAMPLES)
    if (count := spec.settings.trace_items) is None:
        count = min(math.ceil(len(plan.jobs) / TRACE_ONE_IN), MOST_TRACED)
    sampled = [job for job in plan.jobs[:count] if job.id in finished]
    if not (jobs := lacking(sampled, run.folder.read(TRACES))):
        return
    engine = Engine(get_model(), spec.decoder, spec.settings, trace=True)
    with Progress("  tracing", len(jobs), is_minor=True) as progress:
        for job, outcome in engine.run(jobs):
            if isinstance(outcome, DecodeError):
                progress.warn_once(job.id, f"no trace. {outcome}")
            elif outcome.trace:
                file = run.write_trace(job.id, outcome.trace, outcome.token_ids)
                head = {"id": job.id, "prompt_hash": prompt_hash(job), "file": file}
                run.append(
                    TRACES,
                    head | trace_counts(outcome.trace, outcome.token_ids[: outcome.answer_tokens]),
                )
            progress.advance()
