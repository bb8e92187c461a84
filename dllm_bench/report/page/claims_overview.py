"""The verdicts on claims for the page and the terminal: a line for each, and its evidence."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from dllm_bench.metrics.behind import CellItems
from dllm_bench.metrics.claims.measured import MeasuredComparison
from dllm_bench.metrics.claims.verdicts import SUBSTITUTED_MODELS, TOY_MODELS, ClaimVerdict
from dllm_bench.metrics.decisions import FAILS, HOLDS, UNDECIDED, Comparison
from dllm_bench.report.tables.markup import estimate_text
from dllm_bench.words import comma_list, counted

LEAST_FAVOURABLE = "Of a claim's comparisons, its line shows the one that is least in its favour."


@dataclass(frozen=True)
class ComparisonLine:
    verdict: str
    number: str  # with its interval
    bounds: str
    text: str
    behind: list[CellItems]


@dataclass(frozen=True)
class ClaimLine:
    verdict: str
    text: str
    published: str
    remark: str  # its outlook in a few words, or what weakens its verdict
    sentences: list[str]
    comparisons: list[ComparisonLine]  # the least favourable first


@dataclass(frozen=True)
class PaperLines:
    heading: str
    tally: dict[str, str]  # by verdict, as in "2 hold"
    claims: list[ClaimLine]


@dataclass(frozen=True)
class ClaimsOverview:
    tally: dict[str, str]
    papers: list[PaperLines]
    notes: list[str]

    @property
    def cells(self) -> list[CellItems]:
        claims = (claim for paper in self.papers for claim in paper.claims)
        return [cell for claim in claims for line in claim.comparisons for cell in line.behind]


def tally_by_verdict(verdicts: Sequence[ClaimVerdict]) -> dict[str, str]:
    counts = Counter(row.verdict for row in verdicts)
    plurals = {HOLDS: "hold", FAILS: "fail", UNDECIDED: UNDECIDED}
    return {
        verdict: f"{counts[verdict]} {verdict if counts[verdict] == 1 else plural}"
        for verdict, plural in plurals.items()
        if counts[verdict]
    }


def bounds_text(comparison: Comparison) -> str:
    if comparison.below is None:
        return f"above {comparison.above:g}"
    if comparison.above is None:
        return f"below {comparison.below:g}"
    return f"{comparison.above:g} to {comparison.below:g}"


def comparison_line(measured: MeasuredComparison) -> ComparisonLine:
    estimate = measured.comparison.contrast.estimate
    is_large = any(abs(number) >= 10 for number in estimate if number is not None)
    return ComparisonLine(
        measured.verdict,
        estimate_text(estimate, "z.1f" if is_large else "z.2f"),
        bounds_text(measured.comparison),
        f"on {counted(measured.items, 'item')}: {measured.text}",
        measured.behind,
    )


def remark_on(row: ClaimVerdict) -> str:
    remarks = [row.brief_outlook] if row.brief_outlook else []
    if row.provisional and row.verdict == HOLDS:
        remarks.append("with provisional routers")
    if row.contradicted:
        remarks.append("later data disagree")
    elif row.verdict != UNDECIDED and row.measured[0].comparison.verdict() == UNDECIDED:
        remarks.append("later data are less clear")
    return ", ".join(remarks)


def claim_line(row: ClaimVerdict) -> ClaimLine:
    labelled = {
        "Published": row.published,
        "Undecided because": row.reason,
        "Outlook": row.outlook,
        "Note": row.caveats,
    }
    return ClaimLine(
        row.verdict,
        row.claim,
        row.published,
        remark_on(row),
        [f"{label}: {text}." for label, text in labelled.items() if text],
        [comparison_line(measured) for measured in row.measured],
    )


def paper_heading(row: ClaimVerdict) -> str:
    """A verdict on other models than the paper's must never be read as one on the paper."""
    heading = row.paper if row.folder == "." else f"{row.paper} (in {row.folder})"
    is_on_other_models = row.about in (TOY_MODELS, SUBSTITUTED_MODELS)
    return f"{heading}, on {row.about}" if is_on_other_models else heading


def claims_notes(verdicts: Sequence[ClaimVerdict]) -> list[str]:
    notes = [
        f"Verdicts for {models} say nothing about the models in the paper."
        for models in (TOY_MODELS, SUBSTITUTED_MODELS)
        if any(row.about == models for row in verdicts)
    ]
    hardware = comma_list(row.hardware for row in verdicts if row.hardware)
    if hardware:
        notes.append(f"Brackets are paired 95% intervals over items. Hardware: {hardware}.")
    return [*notes, LEAST_FAVOURABLE]


def claims_overview(verdicts: Sequence[ClaimVerdict]) -> ClaimsOverview:
    by_heading = defaultdict(list)
    for row in verdicts:
        by_heading[paper_heading(row)].append(row)
    papers = [
        PaperLines(heading, tally_by_verdict(rows), [claim_line(row) for row in rows])
        for heading, rows in by_heading.items()
    ]
    return ClaimsOverview(tally_by_verdict(verdicts), papers, claims_notes(verdicts))
