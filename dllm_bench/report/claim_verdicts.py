"""The verdict on each stored claim: claims.csv, and the same as a table to read."""

import logging
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import pandas as pd

from dllm_bench.errors import StorageError
from dllm_bench.metrics.decisions import FAILS, FEWEST_ITEMS, HOLDS, UNDECIDED, decide
from dllm_bench.report.claims import SUFFIX, Claim, PaperClaims
from dllm_bench.report.evidence import Evidence, EvidenceReader, MeasuredComparison
from dllm_bench.report.files import csv_text, read_versioned, write_file
from dllm_bench.report.grid import SUBSTITUTED, TINY_SCALE
from dllm_bench.report.markup import counted
from dllm_bench.report.notes import comma_list

logger = logging.getLogger(__name__)
TOY_MODELS, SUBSTITUTED_MODELS = "the toy models", "substituted models"
PAPERS_MODELS = "the paper's models"
COMPARISON_COLUMNS = ["paper", "claim", "comparison", "verdict", "estimate", "low", "high", "items"]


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


COLUMNS = [column.name for column in fields(ClaimVerdict) if column.name != "measured"]


def numbers_of(measured: MeasuredComparison) -> dict[str, Any]:
    estimate, low, high = measured.comparison.contrast.possible_interval()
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
        peers = [m for m, own in pairs if own == verdict and m.test == measured.test]
        support = min(peer.comparison.support for peer in peers)
        return (FAILS, UNDECIDED, HOLDS).index(verdict), support, measured.comparison.margin

    pairs = list(zip(evidence.measured, own_verdicts(evidence), strict=True))
    return sorted(pairs, key=rank)


def verdict_on_claim(
    paper: PaperClaims, claim: Claim, evidence: Evidence, folder: str
) -> ClaimVerdict:
    comparisons = [m.comparison for m in evidence.measured if not m.is_partial]
    verdict, verdicts = decide(comparisons, not evidence.gaps), own_verdicts(evidence)
    ranked = least_favourable_first(evidence)
    tasks = [task for measured in evidence.measured for task in measured.tasks]
    caveats = [caveat for task in tasks for caveat in task.caveats]
    about = SUBSTITUTED_MODELS if SUBSTITUTED in caveats else PAPERS_MODELS if tasks else ""
    return ClaimVerdict(
        paper.paper,
        claim.claim,
        verdict,
        TOY_MODELS if paper.is_tiny else about,
        claim.published,
        **numbers_of(ranked[0][0]) if ranked else {},
        comparisons=len(verdicts),
        comparisons_held=verdicts.count(HOLDS),
        models=comma_list(task.weights for task in tasks),
        hardware=comma_list(sorted(device for task in tasks for device in task.devices)),
        side_by_side=any(task.is_timed for task in tasks) or None,
        reason=why_undecided(evidence) if verdict == UNDECIDED else "",
        caveats="; ".join(dict.fromkeys(c for c in caveats if c not in (SUBSTITUTED, TINY_SCALE))),
        folder=folder,
        measured=ranked,
    )


def write_claims(root: Path) -> tuple[list[ClaimVerdict], int]:
    """Returns the verdicts on all the claims below `root`, and the number of unreadable files."""
    verdicts, details, unreadable = [], [], 0
    for file in (files := sorted(root.rglob(f"*{SUFFIX}"))):
        try:
            paper = read_versioned(file, PaperClaims)
        except StorageError as error:
            logger.warning("Left out of the report: %s", error)
            unreadable += 1
            continue
        reader = EvidenceReader(file.parent, paper.paper)
        folder = file.parent.relative_to(root).as_posix()
        for claim in paper.claims:
            evidence = reader.for_claim(claim)
            verdicts.append(row := verdict_on_claim(paper, claim, evidence, folder))
            for measured, verdict in zip(evidence.measured, own_verdicts(evidence), strict=True):
                details.append(vars(row) | numbers_of(measured) | {"verdict": verdict})
    if files:
        for name, rows, columns in (
            ("claims.csv", map(vars, verdicts), COLUMNS),
            ("tables/claim-comparisons.csv", details, [*COMPARISON_COLUMNS, "about", "folder"]),
        ):
            frame = pd.DataFrame(list(rows), columns=columns).astype({"items": "Int64"})
            write_file(root / name, csv_text(frame))
    return verdicts, unreadable


def evidence_lines(row: ClaimVerdict) -> list[str]:
    lines = []
    if row.estimate is not None:
        interval = "" if row.low is None else f" [{row.low:z.4g}, {row.high:z.4g}]"
        items = counted(row.items or 0, "item")
        lines.append(f"Ours: {row.estimate:z.4g}{interval} on {items}: {row.comparison}.")
    if row.comparisons > 1:
        lines.append(
            f"That is the least favourable of its {row.comparisons} comparisons. "
            f"Comparisons that hold: {row.comparisons_held}."
        )
    labelled = {"Published": row.published, "Undecided because": row.reason, "Note": row.caveats}
    return lines + [f"{label}: {text}." for label, text in labelled.items() if text]


def verdict_text(row: ClaimVerdict) -> str:
    is_other = row.about in (TOY_MODELS, SUBSTITUTED_MODELS)
    return f"{row.verdict} for {row.about}" if is_other else row.verdict


def claims_notes(verdicts: list[ClaimVerdict]) -> list[str]:
    notes = [
        f"Verdicts for {models} say nothing about the models in the paper."
        for models in (TOY_MODELS, SUBSTITUTED_MODELS)
        if any(row.about == models for row in verdicts)
    ]
    if hardware := comma_list(row.hardware for row in verdicts if row.hardware):
        notes.append(f"Brackets are paired 95% intervals over items. Hardware: {hardware}.")
    return notes
