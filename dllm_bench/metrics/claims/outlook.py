"""What would decide an undecided claim, or that nothing can."""

from typing import NamedTuple

from dllm_bench.metrics.claims.layout import CellKey, ItemKind
from dllm_bench.metrics.claims.measured import MeasuredComparison, StoredItems
from dllm_bench.metrics.claims.rungs import RUNGS, ClaimStanding, Standing
from dllm_bench.metrics.decisions import FEWEST_ITEMS, UNDECIDED
from dllm_bench.metrics.definitions import MEASURES
from dllm_bench.words import counted

LIKELY = 0.5  # with a lower chance of a verdict, more hours are not advised
SHORTEST_HOURS = 0.01


class Outlook(NamedTuple):
    brief: str = ""  # for a claim's one line
    text: str = ""


def hours_text(seconds: float) -> str:
    hours = max(seconds / 3600, SHORTEST_HOURS)
    return f"{hours:.0f}" if hours >= 10 else f"{round(hours, 2):.2g}"


def seconds_needed(rungs: dict[Standing[StoredItems], int]) -> float | None:
    """On one device, to take each comparison to its rung. None if some cost is unknown."""
    decoding: dict[tuple[CellKey, ItemKind], float] = {}
    training: dict[str, float] = {}
    for comparison, rung in rungs.items():
        for name, items in comparison.items_at(rung).items():
            task = comparison.tasks[name]
            missing = max(0, items - task.stored)
            if task.training_seconds and not task.stored:
                training[comparison.model] = task.training_seconds
            for cell, seconds in task.seconds.items():
                if seconds is None:
                    return None
                work = (cell, comparison.test.kind)
                decoding[work] = max(decoding.get(work, 0.0), missing * seconds)
    return sum(decoding.values()) + sum(training.values())


def ruled_out(ranked: list[MeasuredComparison]) -> str:
    """What the 95% intervals of the least favourable test exclude, wherever it was measured."""
    if not ranked:
        return ""
    test = ranked[0].test
    contrasts = [measured.comparison.contrast for measured in ranked if measured.test == test]
    intervals = [contrast.interval() for contrast in contrasts]
    lows = [interval.low for interval in intervals if interval.low is not None]
    highs = [interval.high for interval in intervals if interval.high is not None]
    fewest_items = min(contrast.fewest_items for contrast in contrasts)
    if len(lows) < len(contrasts) or fewest_items < FEWEST_ITEMS or ranked[0].is_partial:
        return ""
    scale = contrasts[0].scale
    if test.above is None or (test.below is not None and min(lows) > test.above):
        return f"values above {max(highs):.3g} are ruled out" if max(highs) < scale.highest else ""
    low = min(lows)
    if low <= scale.lowest:
        return ""
    is_change = test.against or MEASURES[test.metric].needs_baseline
    if test.kind is ItemKind.SCORED and is_change and low < 0:
        return f"a loss of more than {-low:.3g} points is ruled out"
    return f"values below {low:.3g} are ruled out"


def too_small(comparison: Standing[StoredItems], is_certain: bool) -> Outlook:
    """Names what has stopped the comparison's largest task."""
    task = max(comparison.tasks.values(), key=lambda task: task.size)
    small = "too small to tell" if is_certain else "probably too small to tell"
    sample = f"a sample of {counted(task.size, 'item')}"
    if task.limit_key:
        advice = f"raise {task.limit_key}="
        return Outlook(advice, f"{sample} is {small}, so {advice}")
    if task.size == RUNGS[comparison.test.kind][-1] and comparison.test.kind is not ItemKind.SCORED:
        return Outlook("too close to tell", f"the last rung, {sample}, is {small}")
    return Outlook("benchmarks too small", f"these benchmarks are {small}")


def with_full_routers(waiting: list[Standing[StoredItems]]) -> Outlook:
    """Once one model's routers are trained in full, its comparison can fail."""
    seconds = min(task.training_seconds for found in waiting for task in found.tasks.values())
    hours = f", about {hours_text(seconds)} hours on one device," if seconds else ""
    return Outlook("needs full routers", f"the rest of the routers' recipe{hours} should decide it")


def with_more_items(standing: ClaimStanding[StoredItems]) -> Outlook:
    is_measured = all(comparison.chances for comparison in standing.comparisons)
    chance = min(1.0, sum(standing.chances))
    can_hold = standing.chances.to_hold > 0
    if chance < LIKELY and (is_measured or not can_hold):
        undecided = [found for found in standing.comparisons if found.verdict == UNDECIDED]
        weakest = min(undecided, key=lambda found: found.chances.to_hold if found.chances else 1)
        outlook = too_small(weakest, is_certain=False)
        seconds = seconds_needed({found: found.last_rung for found in standing.open})
        hours = "" if seconds is None else f" ({hours_text(seconds)} hours on one device)"
        left = f"the items that are left{hours} have a chance of {chance:.0%} to decide it"
        return Outlook(f"{chance:.0%} chance of a verdict", f"{outlook.text}; {left}")
    seconds = seconds_needed({found: found.likely_rung for found in standing.open})
    if seconds is None:
        return Outlook("not run yet", "it needs cells that have not been run")
    hours = hours_text(seconds)
    text = f"about {hours} more hours on one device should decide it"
    if is_measured:
        text += f"; on all the items, its chance of a verdict is {min(chance, 0.99):.0%}"
    return Outlook(f"needs {hours} hours", text)


def outlook_of(standing: ClaimStanding[StoredItems], ranked: list[MeasuredComparison]) -> Outlook:
    """`ranked` holds the measured comparisons, the least favourable first."""
    if standing.verdict != UNDECIDED:
        return Outlook()
    undecided = [found for found in standing.comparisons if found.verdict == UNDECIDED]
    waiting = [measured.standing for measured in ranked if measured.needs_full_routers]
    gaps = [task.gap for found in undecided for task in found.tasks.values() if task.is_blocked]
    if waiting:
        outlook = with_full_routers(waiting)
    elif not standing.is_complete:
        outlook = Outlook("not at this scale", "no run at this scale can make it hold")
    elif gaps:
        outlook = Outlook("cannot be measured", f"more hours cannot make it hold, since {gaps[0]}")
    elif standing.open:
        outlook = with_more_items(standing)
    else:
        outlook = too_small(undecided[0], is_certain=True)
    return Outlook(outlook.brief, "; ".join(filter(None, (outlook.text, ruled_out(ranked)))))
