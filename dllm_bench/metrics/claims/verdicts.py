"""The verdict on a claim, from its evidence."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from dllm_bench.metrics.claims.layout import Claim, PaperClaims
from dllm_bench.metrics.claims.measured import MeasuredComparison, StoredItems, TaskEvidence
from dllm_bench.metrics.claims.outlook import outlook_of
from dllm_bench.metrics.claims.rungs import ClaimStanding
from dllm_bench.metrics.decisions import FAILS, FEWEST_ITEMS, HOLDS, UNDECIDED
from dllm_bench.metrics.definitions import MEASURES
from dllm_bench.metrics.tables.grid import Departure
from dllm_bench.words import comma_list, counted

TOY_MODELS = "the toy models"
SUBSTITUTED_MODELS = "substituted models"
PAPERS_MODELS = "the paper's models"


@dataclass(frozen=True)
class ClaimVerdict:
    """A row of claims.csv. Its numbers are those of the comparison least in the claim's favour."""

    paper: str
    claim: str
    verdict: str
    about: str
    published: str
    estimate: float | None = None
    low: float | None = None
    high: float | None = None
    items: int | None = None
    comparison: str = ""
    decided_at: int | None = None  # the rung
    comparisons: int = 0
    comparisons_held: int = 0
    models: str = ""
    hardware: str = ""
    side_by_side: bool | None = None
    provisional: bool | None = None
    contradicted: bool | None = None
    reason: str = ""
    outlook: str = ""
    caveats: str = ""
    folder: str = "."  # of the paper's grids, from the folder that was reported on
    # These two are not columns. The least favourable comparison comes first.
    brief_outlook: str = field(default="", repr=False)
    measured: list[MeasuredComparison] = field(default_factory=list, repr=False)


def numbers_of(measured: MeasuredComparison) -> dict[str, Any]:
    estimate, low, high = measured.comparison.contrast.estimate
    is_decided = measured.verdict != UNDECIDED
    return {
        "estimate": estimate,
        "low": low,
        "high": high,
        "items": measured.items,
        "comparison": measured.text,
        "decided_at": measured.standing.reading.rung if is_decided else None,
    }


def gaps_of(claim: Claim, standing: ClaimStanding[StoredItems]) -> list[str]:
    """Why some items cannot be measured, and where."""
    places = defaultdict(list)
    for comparison in standing.comparisons:
        for name, task in comparison.tasks.items():
            if task.gap:
                places[task.gap].append(f"{comparison.model} on {name}")
    absent = [MEASURES[test.metric].words for test in claim.tests if not test.tasks]
    gaps = [f"at this scale no task has a {measure}" for measure in absent]
    return gaps + [f"{gap} ({comma_list(where)})" for gap, where in places.items()]


def why_undecided(measured: MeasuredComparison) -> str:
    standing = measured.standing
    if measured.needs_full_routers:
        return "an interval is against the claim, but provisional routers cannot refute it"
    items = "items timed in turn" if measured.tasks[0].is_timed else "paired items"
    if standing.last_rung < FEWEST_ITEMS:
        return f"a verdict needs at least {FEWEST_ITEMS} {items} of each task"
    if not standing.reading.rung:
        return f"a verdict needs at least {standing.rungs[0]} {items} of each task"
    if measured.comparison.verdict() == HOLDS:
        return "the 95% interval is within the bounds, but not the wider one that a rung needs"
    if measured.comparison.verdict() == FAILS:
        return "the 95% interval is against the claim, but not the wider one that a rung needs"
    return "an interval is too wide to tell"


def contradiction(measured: MeasuredComparison) -> str:
    rung = counted(measured.standing.reading.rung, "item")
    estimate = f"{measured.comparison.contrast.value:z.3g} on {counted(measured.items, 'item')}"
    return (
        f"later data contradict a verdict that was read at {rung}: {estimate} for {measured.text}"
    )


def least_favourable_first(standing: ClaimStanding[StoredItems]) -> list[MeasuredComparison]:
    """By verdict, and then by how near the estimate is to breaking its bound.

    Two tests may have different units, so they are put in order by their least `support`.
    """
    comparisons = [MeasuredComparison(comparison) for comparison in standing.comparisons]
    comparisons = [measured for measured in comparisons if measured.tasks]

    def rank(measured: MeasuredComparison) -> tuple[int, float, float]:
        support = min(
            peer.comparison.support
            for peer in comparisons
            if peer.verdict == measured.verdict and peer.test == measured.test
        )
        order = (FAILS, UNDECIDED, HOLDS).index(measured.verdict)
        return order, support, measured.comparison.margin

    return sorted(comparisons, key=rank)


def models_about(paper: PaperClaims, tasks: list[TaskEvidence]) -> str:
    if paper.is_tiny:
        return TOY_MODELS
    if any(Departure.SUBSTITUTED_MODEL in cell.departures for task in tasks for cell in task.cells):
        return SUBSTITUTED_MODELS
    return PAPERS_MODELS if tasks else ""


def verdict_on_claim(
    paper: PaperClaims, claim: Claim, standing: ClaimStanding[StoredItems], folder: str
) -> ClaimVerdict:
    ranked = least_favourable_first(standing)
    tasks = [task for measured in ranked for task in measured.tasks]
    # A failure rests only on the comparisons that fail.
    grounds = [measured for measured in ranked if measured.verdict == FAILS] or ranked
    contradicted = [measured for measured in grounds if measured.is_contradicted]
    caveats = [contradiction(measured) for measured in contradicted]
    caveats += [text for measured in grounds for task in measured.tasks for text in task.caveats]
    reasons = []
    if standing.verdict == UNDECIDED:
        undecided = [m for m in ranked if m.verdict == UNDECIDED and not m.is_partial]
        reasons = gaps_of(claim, standing) + [why_undecided(measured) for measured in undecided]
    else:
        caveats += gaps_of(claim, standing)
    outlook = outlook_of(standing, ranked)
    return ClaimVerdict(
        paper.paper,
        claim.claim,
        standing.verdict,
        models_about(paper, tasks),
        claim.published,
        **numbers_of(ranked[0]) if ranked else {},
        comparisons=len(ranked),
        comparisons_held=sum(measured.verdict == HOLDS for measured in ranked),
        models=comma_list(task.weights for task in tasks),
        hardware=comma_list(sorted(device for task in tasks for device in task.devices)),
        side_by_side=any(task.is_timed for task in tasks) or None,
        provisional=any(measured.standing.is_provisional for measured in grounds) or None,
        contradicted=bool(contradicted) or None,
        reason="; ".join(dict.fromkeys(reasons)),
        outlook=outlook.text,
        caveats="; ".join(dict.fromkeys(caveats)),
        folder=folder,
        brief_outlook=outlook.brief,
        measured=ranked,
    )
