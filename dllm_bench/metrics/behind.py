"""Names the answers behind a number, so that a page can show them."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class CellItems:
    """The stored answers behind a number."""

    title: str
    runs: tuple[Path, ...]  # one for each seed
    baseline_runs: tuple[Path, ...]
    score: str
    # The answers that the number was computed from, as SEED/ID. None means all that are stored.
    keys: frozenset[str] | None = None
