"""What a run holds and how it was made: the counts and conditions that are no measures."""

from collections import Counter
from typing import Any

from dllm_bench.metrics.likeness import graders_of, judges_of
from dllm_bench.metrics.promotion import blocks
from dllm_bench.metrics.run_data import RunData
from dllm_bench.metrics.timing import CLOCK_NAMES, DEVICE_CLOCK, pass_clock, stalled_keys

EXTRA_WORK = ("candidates", "shadows", "remasked", "edits")


def grader_text(run: RunData) -> str:
    text = ", ".join(sorted(graders_of(run)))
    judges = ", ".join(sorted(judges_of(run)))
    return f"{text}, answered by {judges}" if judges else text


def item_totals(run: RunData) -> dict[str, Any]:
    return {
        "n": len(run.samples) + len(run.failed),
        "graded": len(run.scored),
        "error_rate": 100 * run.errors / run.asked if run.asked else None,
        "errors": run.errors,
        "undecoded": run.undecoded,
        "decoder_errors": len(run.failed),
        "after_gap": len(run.after_gap),
        "status": run.status,
        "grader": grader_text(run),
    }


def work_totals(run: RunData) -> dict[str, int | None]:
    """A kind of work that the decoder never does has no total."""
    if "imported" in run.manifest:
        return {}
    samples = run.samples.values()
    passes_by_kind: Counter[str] = Counter()
    for sample in samples:
        passes_by_kind.update(sample["passes_by_kind"] | sample["encoder_passes"])
    return {
        "answer_tokens": sum(sample["answer_tokens"] for sample in samples),
        "passes": sum(sample["passes"] for sample in samples),
        "blocks": sum(map(blocks, samples)) or None,
        **{key: sum(sample[key] for sample in samples) or None for key in EXTRA_WORK},
        **{f"passes_{kind}": count for kind, count in passes_by_kind.items()},
    }


def trace_totals(run: RunData) -> dict[str, Any]:
    traces = run.traces.values()
    if not traces:
        return {"flip_pairs": None, "flip_scope": None}
    is_block_only = any(trace["block_only"] for trace in traces)
    return {
        "flip_pairs": sum(trace["pairs"] for trace in traces),
        "flip_scope": "block" if is_block_only else "all",
    }


def outside_device(run: RunData) -> float | None:
    """The percent of wall time in which the device ran no pass."""
    timings = run.timings.values()
    if pass_clock(timings) != DEVICE_CLOCK:
        return None
    busy = sum(line[DEVICE_CLOCK] + line.get("encoder_device_seconds", 0) for line in timings)
    wall = sum(line["seconds"] for line in timings)
    return max(0.0, 100 * (1 - busy / wall))


def timing_conditions(run: RunData) -> dict[str, Any]:
    timings = run.timings.values()
    return {
        "device": run.device,
        "release": run.setup.release if run.setup else None,
        "batch_size": run.setup.batch_size if run.setup else run.asked_batch_size,
        "timed_n": len(timings),
        "pass_clock": CLOCK_NAMES[pass_clock(timings)],
        "outside_device": outside_device(run),
        "retimed_items": sum("discarded_seconds" in line for line in timings),
        "stalled_items": len(stalled_keys(run.timings, run.is_timed)),
    }
