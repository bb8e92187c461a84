"""What a reader must know about one row: which items its numbers leave out, and why."""

from collections import defaultdict
from collections.abc import Iterable

from dllm_bench.metrics.likeness import OTHER_MODEL, Aspect, setup_differences, unlike_grading
from dllm_bench.metrics.paired import Pairing
from dllm_bench.metrics.run_data import RunData
from dllm_bench.words import counted

MAX_NAMED = 3
NOT_COMPARED = {
    Aspect.COUNTS: "It is not compared with",
    Aspect.SCORES: "Its scores are not compared with those of",
    Aspect.TIMES: "Its times are not compared with those of",
}


def size_text(items: int, answers: int, seeds: int) -> str:
    """Without `data_seed`, each seed draws items of its own."""
    if seeds == 1:
        return counted(items, "item")
    if answers == items * seeds:
        return f"{counted(items, 'item')} × {seeds} seeds"
    return f"{counted(answers, 'answer')} to {counted(items, 'item')}, from {seeds} seeds"


def about_import(run: RunData) -> list[str]:
    imported = run.manifest.get("imported")
    if not imported:
        return []
    remarks = [
        "Its answers are imported, so their prompts, settings, counts and times are unknown."
    ]
    answered = run.count_items(run.samples)
    if answered < imported["task_items"]:
        remarks.append(f"It answers {answered} of the task's {imported['task_items']} items.")
    return remarks


def about_routers(run: RunData) -> list[str]:
    share = run.manifest.get("provisional")
    if not share:
        return []
    lack = f"they have had {100 * share:.3g}% of their recipe's prompts"
    if share == 1:
        lack = "their fitting was cut short"
    return [f"Its routers are provisional: {lack}. More hours finish them."]


def about_items(run: RunData) -> list[str]:
    remarks = about_import(run) + about_routers(run)
    if run.failed:
        remarks.append(
            f"The decoder failed on {counted(len(run.failed), 'item')}. Such an item counts as "
            "wrong."
        )
    if run.errors > len(run.failed):
        errors = counted(run.errors - len(run.failed), "item")
        remarks.append(f"Errors that are not the decoder's left {errors} without a score.")
    if run.after_gap:
        remarks.append(
            f"Its numbers leave out {counted(len(run.after_gap), 'answer')} that came after a "
            "missing one, since short answers finish first."
        )
    if run.unasked:
        remarks.append(
            f"Its numbers leave out {counted(run.unasked, 'stored answer')} beyond the limit that "
            "was asked for."
        )
    reason = unlike_grading(run)
    if reason:
        remarks.append(f"It has no score, since its answers were not graded alike. {reason}")
    return remarks


def about_timings(run: RunData) -> list[str]:
    if not run.setup:
        return []
    remarks = []
    if len(run.timings) < len(run.samples):
        key = next(key for key in run.samples if key not in run.timings)
        others = setup_differences(run.setup, run.setup_of(run.samples[key]))
        remarks.append(
            f"Its speed is from {len(run.timings)} of its {len(run.samples)} answers, since they "
            f"were timed with {others}."
        )
    size = run.setup.batch_size
    if size != run.asked_batch_size:
        remarks.append(
            f"Its throughput is of batches of {size}, although {run.asked_batch_size} was first "
            "asked for."
        )
    if len(run.timings) < size * len(run.seeds):
        remarks.append(f"It has too few answers to fill a batch of {size}.")
    return remarks


def reasons_unlike(speeds: Pairing, scores: Pairing) -> dict[Aspect, str]:
    """A paper's cell has one pair of runs for its speed, and another for its accuracy."""
    reasons = {
        Aspect.COUNTS: speeds.why_unlike(Aspect.COUNTS),
        Aspect.SCORES: scores.why_unlike(Aspect.SCORES),
        # A batched run has no ratios of time, so it needs no reason for that.
        Aspect.TIMES: speeds.why_unlike(Aspect.TIMES) if speeds.run.is_timed else None,
    }
    return {aspect: reason for aspect, reason in reasons.items() if reason}


def about_likeness(reasons: dict[Aspect, str], baseline: str) -> list[str]:
    if Aspect.COUNTS in reasons:
        reasons = {Aspect.COUNTS: reasons[Aspect.COUNTS]}  # it rules out the others too
    return [f"{NOT_COMPARED[aspect]} {baseline}. {reason}" for aspect, reason in reasons.items()]


def about_missing_baseline(run: RunData, nearest: RunData) -> list[str]:
    """`nearest` is a run of the baseline decoder that could not serve."""
    reason = Pairing(run, nearest, [OTHER_MODEL]).why_unlike(Aspect.COUNTS)
    reason = reason or "The stored runs of that decoder have other options or other items."
    return about_likeness({Aspect.COUNTS: reason}, nearest.manifest["names"]["decoder"])


def about_turns(pair: Pairing) -> list[str]:
    if not pair.timings or len(pair.timings.keys) == len(pair.keys):
        return []
    how = "in turn with" if pair.timings.is_in_turn else "in the same way as"
    return [
        f"Its ratios of time are from {len(pair.timings.keys)} of its {len(pair.keys)} answers: "
        f"those that were timed {how} the baseline's."
    ]


def about_own_timings(pair: Pairing) -> list[str]:
    """A run's own speed is from its last timing, and a baseline is timed again for each new row."""
    if not pair.baseline or not pair.timings or not pair.timings.is_in_turn:
        return []
    ours = pair.run.timings
    theirs = pair.baseline.timings
    in_both = ours.keys() & theirs.keys()
    if all(ours[key].get("timing_id") == theirs[key].get("timing_id") for key in in_both):
        return []
    return [
        "Its TPS and the baseline's were measured at different times. Compare them by the "
        "speed-up, which was timed in turn."
    ]


def remark_notes(remarks: Iterable[tuple[str, str]]) -> list[str]:
    """From pairs of a row's name and a remark. Each remark is given once, after its rows."""
    names_by_remark = defaultdict(list)
    for name, remark in dict.fromkeys(remarks):
        names_by_remark[remark].append(name)
    notes = []
    for remark, names in names_by_remark.items():
        named = "; ".join(names[:MAX_NAMED])
        if len(names) > MAX_NAMED:
            named += f"; and {counted(len(names) - MAX_NAMED, 'more row')}"
        notes.append(f"{named}: {remark}")
    return notes
