"""A run against its baseline, on the items that both have finished."""

from typing import Any

from dllm_bench.metrics.totals import RunData, rate, ratio, total
from dllm_bench.runs.folder import RunFolder


def decoder_changes(run: RunFolder) -> dict[str, Any]:
    changed = run.manifest["changed"]
    return {key: value for key, value in changed.items() if key.startswith("decoder.")}


def find_baseline(run: RunFolder, others: list[RunFolder]) -> RunFolder | None:
    """The baseline decoder as the protocol sets it; failing that, changed only as this run is."""
    identity = run.manifest["identity"]
    candidates = [
        each
        for each in others
        if each.manifest["identity"]["conditions"] == identity["conditions"]
        and each.manifest["names"]["decoder"] == run.manifest["config"]["baseline"]
        and decoder_changes(each).items() <= decoder_changes(run).items()
        and not (decoder_changes(each) and each.manifest["names"] == run.manifest["names"])
    ]

    def preference(each: RunFolder) -> tuple[Any, ...]:
        return (
            -len(decoder_changes(each)),
            each.manifest["identity"]["timed"] == identity["timed"],
            each.path == run.path,
            each.manifest["hardware"] == run.manifest["hardware"],
            each.manifest["created"],
        )

    return max(candidates, key=preference, default=None)


def compare(run: RunData, baseline: RunData) -> dict[str, Any]:
    """Counts compare wherever the prompts are equal; times only at batch 1 on one device."""
    shared = [id for id in run.samples if id in baseline.samples]
    ours, theirs = ([each.samples[id] for id in shared] for each in (run, baseline))
    if [each["prompt_hash"] for each in ours] != [each["prompt_hash"] for each in theirs]:
        return {}

    def relative(top: str, bottom: str) -> float | None:
        return ratio(rate(ours, top, bottom), rate(theirs, top, bottom))

    tpf_ratio = relative("answer_tokens", "passes")
    alpha = None if tpf_ratio is None else tpf_ratio - 1
    columns = {"paired_n": len(shared), "alpha": alpha}
    if not (run.is_timed and baseline.is_timed and len(run.devices | baseline.devices) == 1):
        return columns
    r = relative("decode_seconds", "passes")
    return columns | {
        "speedup": relative("answer_tokens", "seconds"),
        "latency_ratio": ratio(total(theirs, "seconds"), total(ours, "seconds")),
        "r": r,
        "break_even_margin": None if alpha is None or r is None else alpha - (r - 1),
    }
