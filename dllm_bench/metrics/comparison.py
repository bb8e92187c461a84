"""A run against its baseline, on the items that both have finished."""

from typing import Any

from dllm_bench.metrics.promotion import fit_alpha
from dllm_bench.metrics.totals import RunData, rate, ratio, total
from dllm_bench.runs.folder import RunFolder
from dllm_bench.runs.jsonl import Line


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
    fitted = fitted_alpha(ours, theirs) if promotes_onto(run, baseline) else None
    columns = {"paired_n": len(shared), "alpha": alpha, "alpha_fit": fitted}
    if not (run.is_timed and baseline.is_timed and len(run.devices | baseline.devices) == 1):
        return columns
    r = relative("decode_seconds", "passes")

    def margin(gain: float | None) -> float | None:
        return None if gain is None or r is None else gain - (r - 1)

    return columns | {
        "speedup": relative("answer_tokens", "seconds"),
        "decode_speedup": relative("answer_tokens", "decode_seconds"),
        "latency_ratio": ratio(total(theirs, "seconds"), total(ours, "seconds")),
        "r": r,
        "break_even_margin": margin(alpha),
        "break_even_margin_fit": margin(fitted),
        "predicted_speedup": None if fitted is None else ratio(1 + fitted, r),
    }


def promotes_onto(run: RunData, baseline: RunData) -> bool:
    """Whether the run overlaps blocks that the baseline decodes one by one."""
    ours, theirs = (each.manifest["identity"]["decoder_options"] for each in (run, baseline))
    return "promote" in ours and "promote" not in theirs


def fitted_alpha(ours: list[Line], theirs: list[Line]) -> float | None:
    def sizes(samples: list[Line]) -> set[float]:
        return {each["committed_tokens"] / len(each["blocks"]) for each in samples}

    if not ours or sizes(ours) != sizes(theirs):
        return None
    native_passes = total(theirs, "passes") / sum(len(each["blocks"]) for each in theirs)
    return fit_alpha([len(each["blocks"]) for each in ours], total(ours, "passes"), native_passes)
