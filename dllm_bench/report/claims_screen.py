"""The verdicts on claims for the terminal: one screen, with a line for each claim."""

import textwrap
from collections.abc import Sequence

from tabulate import tabulate

from dllm_bench.metrics.claims.verdicts import ClaimVerdict
from dllm_bench.metrics.decisions import HOLDS
from dllm_bench.report.page.claims_overview import ClaimLine, claims_overview

LINE_WIDTH = 100


def screen_row(claim: ClaimLine) -> tuple[str, ...]:
    ours = claim.comparisons[0].number if claim.comparisons else ""
    return claim.verdict, " ".join(claim.text.split()), ours, claim.remark


def verdict_screen(verdicts: Sequence[ClaimVerdict]) -> str:
    overview = claims_overview(verdicts)
    rows = [screen_row(claim) for paper in overview.papers for claim in paper.claims]
    aligned = iter(tabulate(rows, tablefmt="plain", disable_numparse=True).splitlines())
    lines = [f"The papers' claims: {', '.join(overview.tally.values())}"]
    for paper in overview.papers:
        lines.append(f"{paper.heading}: {', '.join(paper.tally.values())}")
        lines += [f"  {next(aligned)}" for _ in paper.claims]
    return "\n".join(lines + overview.notes)


def evidence_text(verdicts: Sequence[ClaimVerdict]) -> str:
    """A paragraph for each measured claim that does not plainly hold."""
    paragraphs = []
    for paper in claims_overview(verdicts).papers:
        for claim in paper.claims:
            is_plain = claim.verdict == HOLDS and not claim.remark
            if is_plain or not claim.comparisons:
                continue
            ours = f"Ours: {claim.comparisons[0].number} {claim.comparisons[0].text}."
            wrapped = [
                textwrap.fill(sentence, LINE_WIDTH, initial_indent="  ", subsequent_indent="    ")
                for sentence in [ours, *claim.sentences]
            ]
            paragraphs.append(
                "\n".join([f"{claim.text} ({paper.heading}): {claim.verdict}", *wrapped])
            )
    return "\n\n".join(paragraphs)
