"""The self-contained HTML report."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dllm_bench.metrics.behind import CellItems
from dllm_bench.metrics.claims.verdicts import ClaimVerdict
from dllm_bench.metrics.tables.grid import Grid
from dllm_bench.report.figures import SavedFigure
from dllm_bench.report.frontier.writing import FrontierSection
from dllm_bench.report.page.cell_items import embedded_items
from dllm_bench.report.page.claims_overview import claims_overview
from dllm_bench.report.page.templating import render_template
from dllm_bench.report.replay.data import prompt_data
from dllm_bench.report.replay.examples import TracedExample
from dllm_bench.report.scaling.writing import ScalingSection
from dllm_bench.report.seeds import SeedsSection
from dllm_bench.report.tables.markup import Marked, Table, is_best


@dataclass(frozen=True)
class Section:
    grid: Grid
    tables: list[Table]
    figures: list[SavedFigure]
    examples: list[TracedExample]


def items_behind(line: str) -> list[CellItems]:
    return [line.items] if isinstance(line, Marked) and line.items else []


def replays_of(section: Section) -> list[dict[str, Any]]:
    return [
        prompt_data(
            f"{section.grid.title}: {shown.model}, {shown.task}", shown.prompt, shown.replays
        )
        for shown in section.examples
        if shown.replays
    ]


def render_page(
    sections: list[Section],
    claims: Sequence[ClaimVerdict] = (),
    frontiers: Sequence[FrontierSection] = (),
    leaderboard: Table | None = None,
    seeds: SeedsSection | None = None,
    scaling: Sequence[ScalingSection] = (),
) -> str:
    overview = claims_overview(claims)
    tables = []
    for frontier in frontiers:
        tables += [table for table in (frontier.decoders, frontier.settings) if table]
    tables += [table for section in sections for table in section.tables]
    in_tables = [cell for table in tables for line in table.lines for cell in items_behind(line)]
    cells = list(dict.fromkeys(overview.cells + in_tables))
    numbers = {cell: str(number) for number, cell in enumerate(cells)}
    return render_template(
        "report.html",
        claims=overview if overview.papers else None,
        leaderboard=leaderboard,
        seeds=seeds,
        scaling=scaling,
        frontiers=frontiers,
        sections=sections,
        replays=[replay for section in sections for replay in replays_of(section)],
        cell_items=embedded_items(cells),
        cell_numbers=lambda linked: " ".join(numbers[cell] for cell in linked),
        items_behind=items_behind,
        is_best=is_best,
    )
