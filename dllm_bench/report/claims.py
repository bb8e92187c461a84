"""The verdicts on the stored claims, as claims.csv."""

import logging
from dataclasses import fields
from pathlib import Path
from typing import Any

import pandas as pd

from dllm_bench.errors import StorageError
from dllm_bench.metrics.claims.evidence import EvidenceReader
from dllm_bench.metrics.claims.layout import SUFFIX, PaperClaims
from dllm_bench.metrics.claims.verdicts import (
    ClaimVerdict,
    numbers_of,
    verdict_on_claim,
)
from dllm_bench.report.files import csv_text
from dllm_bench.store.files import read_versioned, write_file

logger = logging.getLogger(__name__)
COLUMNS = [column.name for column in fields(ClaimVerdict) if column.repr]
COMPARISON_COLUMNS = ["paper", "claim", "comparison", "verdict", "estimate", "low", "high", "items"]
COMPARISON_COLUMNS += ["decided_at", "about", "folder"]


def write_csv(file: Path, rows: list[dict[str, Any]], columns: list[str]) -> None:
    frame = pd.DataFrame(rows, columns=columns).astype({"items": "Int64", "decided_at": "Int64"})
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
        reader = EvidenceReader(file.parent, paper.paper, paper.costs)
        folder = file.parent.relative_to(root).as_posix()
        for claim in paper.claims:
            row = verdict_on_claim(paper, claim, reader.standing(claim), folder)
            verdicts.append(row)
            for measured in row.measured:
                comparisons.append(vars(row) | numbers_of(measured) | {"verdict": measured.verdict})
    if files:
        write_csv(root / "claims.csv", [vars(row) for row in verdicts], COLUMNS)
        write_csv(root / "tables/claim-comparisons.csv", comparisons, COMPARISON_COLUMNS)
    return verdicts, unreadable
