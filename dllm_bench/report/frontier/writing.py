"""Writes frontier.csv, frontier.md, and the tables and figures of every frontier in a folder."""

import logging
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from dllm_bench.errors import StorageError
from dllm_bench.metrics.frontier.layout import SUFFIX, FrontierLayout, PanelLayout
from dllm_bench.metrics.frontier.results import PanelResult, measure_panel
from dllm_bench.report.figures import SavedFigure
from dllm_bench.report.figures.frontier import write_frontier_figures
from dllm_bench.report.files import csv_text, write_tables
from dllm_bench.report.frontier import tables, wording
from dllm_bench.report.tables.markup import Table, markdown_text, to_markdown
from dllm_bench.store.files import read_versioned, write_file
from dllm_bench.store.migration import shared_frontier_files

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class FrontierSection:
    """One model and task."""

    name: str  # the stem of its files
    panel: PanelResult
    ranking: list[str]
    decoders: Table
    settings: Table | None
    figures: list[SavedFigure]

    def to_markdown(self) -> str:
        ranking = "".join(f"\n{markdown_text(text)}\n" for text in self.ranking)
        return to_markdown(self.decoders) + ranking


def write_panel(panel: PanelResult, root: Path, taken: set[str]) -> FrontierSection:
    name = f"frontier-{panel.layout.name}"
    if name in taken:  # the same model and task, under other conditions or in another folder
        name += f"-{len(taken)}"
    decoders = tables.decoders_table(panel)
    settings = None
    figures = []
    if any(curve.points for curve in panel.curves):
        settings = tables.settings_table(panel)
        frame = pd.DataFrame(tables.setting_records(panel))
        write_tables(root / "tables" / name, [decoders, settings], frame)
        figures = write_frontier_figures(panel, root / "figures" / name)
    return FrontierSection(name, panel, wording.ranking(panel), decoders, settings, figures)


def read_panels(root: Path) -> tuple[list[tuple[PanelLayout, Path, float]], int]:
    """Each frontier with its folder and tolerance, and the number of unreadable files."""
    panels = []
    unreadable = 0
    baselines: set[Path] = set()
    for file in [*sorted(root.rglob(f"*{SUFFIX}")), *shared_frontier_files(root)]:
        try:
            layout = read_versioned(file, FrontierLayout, made_by="frontier")
        except StorageError as error:
            logger.warning("Left out of the report: %s", error)
            unreadable += 1
            continue
        for panel in layout.panels:
            runs = {file.parent / run for run in panel.baseline_runs}
            # A frontier's own file replaces its entry in a shared one.
            if file.name.endswith(SUFFIX) or runs.isdisjoint(baselines):
                panels.append((panel, file.parent, layout.tolerance))
            baselines |= runs
    return panels, unreadable


def write_frontiers(root: Path) -> tuple[list[FrontierSection], int]:
    """Returns the sections of the frontiers below `root`, and the number of unreadable files."""
    panels, unreadable = read_panels(root)
    sections: list[FrontierSection] = []
    for layout, folder, tolerance in panels:
        panel = measure_panel(layout, folder, tolerance)
        sections.append(write_panel(panel, root, {section.name for section in sections}))
    if sections:
        records = [
            record | {"folder": section.panel.folder.relative_to(root).as_posix()}
            for section in sections
            for record in tables.decoder_records(section.panel)
        ]
        write_file(root / "frontier.csv", csv_text(pd.DataFrame(records)))
        write_file(root / "frontier.md", "\n".join(section.to_markdown() for section in sections))
    return sections, unreadable
