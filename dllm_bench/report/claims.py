"""The verdicts on the stored claims, as claims.csv and as text."""

import logging
from dataclasses import fields
from pathlib import Path
from typing import Any

import pandas as pd

from dllm_bench.errors import StorageError
from dllm_bench.metrics.claims.evidence import EvidenceReader
from dllm_bench.metrics.claims.layout import SUFFIX, PaperClaims
from dllm_bench.metrics.claims.verdicts import (
    SUBSTITUTED_MODELS,
    TOY_MODELS,
    ClaimVerdict,
    numbers_of,
    own_verdicts,
    verdict_on_claim,
)
from dllm_bench.report.files import csv_text
from dllm_bench.store.files import read_versioned, write_file
from dllm_bench.words import comma_list, counted

logger = logging.getLogger(__name__)
COLUMNS = [column.name for column in fields(ClaimVerdict) if column.name != "measured"]
COMPARISON_COLUMNS = ["paper", "claim", "comparison", "verdict", "estimate", "low", "high", "items"]
COMPARISON_COLUMNS += ["about", "folder"]


def write_csv(file: Path, rows: list[dict[str, Any]], columns: list[str]) -> None:
    frame = pd.DataFrame(rows, columns=columns).astype({"items": "Int64"})
    write_file(file, csv_text(frame))


def write_claims(root: Path) -> tuple[list[ClaimVerdict], int]:
    """Returns the verdicts on all the claims below `root`, and the number of unreadable files."""
    files = sorted(root.rglob(f"*{SUFFIX}"))
    verdicts = []
    comparisons = []
    unreadable = 0
    for file in files:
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
            row = verdict_on_claim(paper, claim, evidence, folder)
            verdicts.append(row)
            for measured, verdict in zip(evidence.measured, own_verdicts(evidence), strict=True):
                comparisons.append(vars(row) | numbers_of(measured) | {"verdict": verdict})
    if files:
        write_csv(root / "claims.csv", [vars(row) for row in verdicts], COLUMNS)
        write_csv(root / "tables/claim-comparisons.csv", comparisons, COMPARISON_COLUMNS)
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
    hardware = comma_list(row.hardware for row in verdicts if row.hardware)
    if hardware:
        notes.append(f"Brackets are paired 95% intervals over items. Hardware: {hardware}.")
    return notes
