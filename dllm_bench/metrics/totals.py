"""A run's own metrics. Ratios divide sums over items. A metric that does not apply is None."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any

from dllm_bench.metrics.likeness import graders_of, judges_of
from dllm_bench.metrics.run_data import RunData
from dllm_bench.store.jsonl import Line

DEVICE_CLOCK = "device_seconds"
EXTRA_WORK = ("candidates", "shadows", "remasked", "edits")


def ratio(top: float | None, bottom: float | None) -> float | None:
    return top / bottom if top is not None and bottom else None


def total(lines: Iterable[Line], key: str) -> float:
    return sum(line[key] for line in lines)


def rate(lines: Collection[Line], top: str, bottom: str) -> float | None:
    return ratio(total(lines, top), total(lines, bottom))


def mean(values: Collection[float]) -> float | None:
    return ratio(sum(values), len(values))


def percentage(flags: Iterable[bool]) -> float | None:
    return mean([100.0 * flag for flag in flags])


def pass_clock(*runs: RunData) -> str:
    """The key for the time of passes: the device's own clock, if every sample has it."""
    samples = [sample for run in runs for sample in run.samples.values()]
    return DEVICE_CLOCK if samples and all(DEVICE_CLOCK in s for s in samples) else "decode_seconds"


def clock_name(*runs: RunData) -> str:
    return "device" if pass_clock(*runs) == DEVICE_CLOCK else "wall"


def outside_device(run: RunData) -> float | None:
    """The percent of wall time in which the device ran no pass."""
    if pass_clock(run.with_samples(run.timings)) != DEVICE_CLOCK:
        return None
    timings = run.timings.values()
    busy = total(timings, DEVICE_CLOCK) + sum(t.get("encoder_device_seconds", 0) for t in timings)
    return max(0.0, 100 * (1 - busy / total(timings, "seconds")))


def is_cut_off(sample: Line, gen_length: int) -> bool:
    """A sample that was stored without `ended` is cut off if its answer fills what was written."""
    if "ended" in sample:
        return not sample["ended"]
    return sample["answer_tokens"] >= min(gen_length, sample["committed_tokens"])


def grader_text(run: RunData) -> str:
    text = ", ".join(sorted(graders_of(run)))
    judges = ", ".join(sorted(judges_of(run)))
    return f"{text}, answered by {judges}" if judges else text


def quality(run: RunData) -> dict[str, Any]:
    samples, verdicts = run.samples.values(), run.verdicts.values()
    gen_length = run.manifest["config"]["gen_length"]
    return {
        "n": len(samples) + len(run.failed),
        "graded": len(run.scored),
        "empty_rate": percentage(not sample["text"].strip() for sample in samples),
        "cut_off_rate": percentage(is_cut_off(sample, gen_length) for sample in samples),
        "unparsed_rate": percentage(verdict["extracted"] is None for verdict in verdicts),
        "error_rate": ratio(100 * run.errors, run.asked),
        "errors": run.errors,
        "undecoded": run.undecoded,
        "decoder_errors": len(run.failed),
        "after_gap": len(run.after_gap),
        "status": run.status,
        "grader": grader_text(run),
    }


def speed(run: RunData) -> dict[str, Any]:
    samples, clocked = run.samples.values(), run.with_samples(run.timings)
    by_kind: Counter[str] = Counter()
    for sample in samples:
        by_kind.update(sample["passes_by_kind"] | sample["encoder_passes"])
    timings = list(run.timings.values())
    timed = timings if run.is_timed else []
    batched = [] if run.is_timed else timings
    return {
        "tpf": rate(samples, "answer_tokens", "passes"),
        "tpf_serving": rate(samples, "answer_tokens", "serving_passes"),
        "tpf_canvas": rate(samples, "committed_tokens", "passes"),
        "tps": rate(timed, "answer_tokens", "seconds"),
        "decode_tps": rate(timed, "answer_tokens", pass_clock(clocked)),
        "pass_clock": clock_name(clocked),
        "outside_device": outside_device(run),
        "throughput": rate(batched, "answer_tokens", "seconds"),
        "decoder_overhead": ratio(
            100 * (total(timed, "decode_seconds") - total(timed, "model_seconds")),
            total(timed, "model_seconds"),
        ),
        "answer_tokens": total(samples, "answer_tokens"),
        "passes": total(samples, "passes"),
        "positions_per_token": rate(samples, "computed_positions", "answer_tokens"),
        # Samples from before these were counted lack the keys.
        **{key: sum(sample.get(key, 0) for sample in samples) or None for key in EXTRA_WORK},
        **{f"passes_{kind}": count for kind, count in by_kind.items()},
        "device": run.device,
        "release": run.setup.release if run.setup else None,
        "batch_size": run.setup.batch_size if run.setup else run.asked_batch_size,
        "timed_n": len(timings),
    }
