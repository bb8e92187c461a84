"""The verdict on a claim, from its evidence."""

from dataclasses import dataclass, field
from typing import Any

from dllm_bench.metrics.claims.evidence import Evidence, MeasuredComparison
from dllm_bench.metrics.claims.layout import Claim, PaperClaims
from dllm_bench.metrics.decisions import FAILS, FEWEST_ITEMS, HOLDS, UNDECIDED, decide
from dllm_bench.metrics.tables.grid import Departure
from dllm_bench.words import comma_list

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
    comparisons: int = 0
    comparisons_held: int = 0
    models: str = ""
    hardware: str = ""
    side_by_side: bool | None = None
    reason: str = ""
    caveats: str = ""
    folder: str = "."  # of the paper's grids, from the folder that was reported on
    # Not a column: each comparison with its own verdict, the least favourable first.
    measured: list[tuple[MeasuredComparison, str]] = field(default_factory=list, repr=False)


def numbers_of(measured: MeasuredComparison) -> dict[str, Any]:
    estimate, low, high = measured.comparison.contrast.estimate
    numbers = {"estimate": estimate, "low": low, "high": high, "items": measured.items}
    return numbers | {"comparison": measured.text}


def own_verdicts(evidence: Evidence) -> list[str]:
    """The verdict on each measured comparison, as it counts towards the claim's."""
    count = sum(not measured.is_partial for measured in evidence.measured)
    return [UNDECIDED if m.is_partial else m.comparison.verdict(count) for m in evidence.measured]


def why_undecided(evidence: Evidence) -> str:
    reasons = [
        f"{gap} ({comma_list(places)})" if places else gap for gap, places in evidence.gaps.items()
    ]
    for measured, verdict in zip(evidence.measured, own_verdicts(evidence), strict=True):
        if verdict != UNDECIDED or measured.is_partial:
            continue
        if measured.comparison.contrast.fewest_items < FEWEST_ITEMS:
            paired = "items timed in turn" if measured.tasks[0].is_timed else "paired items"
            reasons.append(f"a verdict needs at least {FEWEST_ITEMS} {paired} of each task")
        elif measured.comparison.verdict() == FAILS:
            reasons.append("an interval is against the claim, but among so many it may be chance")
        else:
            reasons.append("an interval is too wide to tell")
    return "; ".join(dict.fromkeys(reasons))


def least_favourable_first(evidence: Evidence) -> list[tuple[MeasuredComparison, str]]:
    """By verdict, and then by how near the estimate is to breaking its bound.

    Two tests may have different units, so they are put in order by their least `support`.
    """

    def rank(pair: tuple[MeasuredComparison, str]) -> tuple[int, float, float]:
        measured, verdict = pair
        peers = [other for other, its in pairs if its == verdict and other.test == measured.test]
        support = min(peer.comparison.support for peer in peers)
        return (FAILS, UNDECIDED, HOLDS).index(verdict), support, measured.comparison.margin

    pairs = list(zip(evidence.measured, own_verdicts(evidence), strict=True))
    return sorted(pairs, key=rank)


def verdict_on_claim(
    paper: PaperClaims, claim: Claim, evidence: Evidence, folder: str
) -> ClaimVerdict:
    comparisons = [m.comparison for m in evidence.measured if not m.is_partial]
    verdict = decide(comparisons, is_complete=not evidence.gaps)
    verdicts = own_verdicts(evidence)
    ranked = least_favourable_first(evidence)
    tasks = [task for measured in evidence.measured for task in measured.tasks]
    caveats = [caveat for task in tasks for caveat in task.caveats]
    cells = [cell for task in tasks for cell in task.cells]
    departures = {departure for cell in cells for departure in cell.departures}
    if paper.is_tiny:
        about = TOY_MODELS
    elif Departure.SUBSTITUTED_MODEL in departures:
        about = SUBSTITUTED_MODELS
    else:
        about = PAPERS_MODELS if tasks else ""
    return ClaimVerdict(
        paper.paper,
        claim.claim,
        verdict,
        about,
        claim.published,
        **numbers_of(ranked[0][0]) if ranked else {},
        comparisons=len(verdicts),
        comparisons_held=verdicts.count(HOLDS),
        models=comma_list(task.weights for task in tasks),
        hardware=comma_list(sorted(device for task in tasks for device in task.devices)),
        side_by_side=any(task.is_timed for task in tasks) or None,
        reason=why_undecided(evidence) if verdict == UNDECIDED else "",
        caveats="; ".join(dict.fromkeys(caveats)),
        folder=folder,
        measured=ranked,
    )
