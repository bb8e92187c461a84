"""Writes a folder's whole report, from its stored runs and grids alone."""

import logging
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
from filelock import FileLock

from dllm_bench.errors import StorageError
from dllm_bench.metrics.claims.verdicts import ClaimVerdict
from dllm_bench.metrics.likeness import has_full_batch
from dllm_bench.metrics.tables.grid import SUFFIX, Grid, read_grid
from dllm_bench.metrics.tables.results import Results, measure
from dllm_bench.metrics.tables.sweeps import sweep_grid
from dllm_bench.report.claims import write_claims
from dllm_bench.report.figures import write_figures
from dllm_bench.report.files import write_tables
from dllm_bench.report.frontier.writing import FrontierSection, write_frontiers
from dllm_bench.report.leaderboard import write_leaderboard
from dllm_bench.report.page.render import Section, render_page
from dllm_bench.report.replay.examples import TracedExample, traced_examples
from dllm_bench.report.scaling.writing import ScalingSection, write_scaling
from dllm_bench.report.seeds import SeedsSection, write_seeds
from dllm_bench.report.summary import write_summary
from dllm_bench.report.tables import layout
from dllm_bench.report.tables.markup import Column, Table, latex_document
from dllm_bench.store.files import write_file
from dllm_bench.store.folder import RunFolder
from dllm_bench.store.writer import storage_errors

logger = logging.getLogger(__name__)
LOCK = ".report.lock"
ANSWER_COLUMNS = ("Model", "Task", "Method", "Passes", "Verdict", "Answer")


@dataclass(frozen=True)
class Report:
    summary: pd.DataFrame
    results: dict[str, Results]  # by the grid's name
    sections: dict[str, Section]
    unreadable_grids: int  # with the unreadable files of claims and frontiers
    claims: list[ClaimVerdict] = field(default_factory=list)
    frontiers: list[FrontierSection] = field(default_factory=list)
    leaderboard: Table | None = None
    seeds: SeedsSection | None = None
    scaling: list[ScalingSection] = field(default_factory=list)


def find_grids(root: Path, runs: list[RunFolder]) -> tuple[list[tuple[Grid, Path]], int]:
    """The grids with their folders, and the number of unreadable ones.

    The runs that are in no grid form one more grid, unless the report on scaling has them.
    """
    grids: dict[str, tuple[Grid, Path]] = {}
    files = sorted(root.rglob(f"*{SUFFIX}"), key=lambda file: ("-ablations" in file.name, file))
    for file in files:
        try:
            grid = read_grid(file)
        except StorageError as error:
            logger.warning("Left out of the report: %s", error)
            continue
        if grid.name in grids:  # the same table, in two folders below this one
            where = file.parent.relative_to(root)
            renamed = {"name": f"{grid.name}-{len(grids)}", "title": f"{grid.title} ({where})"}
            grid = grid.model_copy(update=renamed)
        grids[grid.name] = grid, file.parent
    found = list(grids.values())
    used = set()
    for grid, folder in found:
        for cell in grid.cells:
            used |= {folder / run for run in cell.accuracy_runs + cell.speed_runs}
    others = [run for run in runs if run.path not in used and not has_full_batch(run.manifest)]
    if others:
        found.append((sweep_grid(others, root), root))
    return found, len(files) - len(grids)


def answer_rows(example: TracedExample) -> list[tuple[str, ...]]:
    words = {True: "right", False: "wrong", None: ""}
    return [
        (*decode.row.cell.key, str(decode.passes), words[decode.correct], decode.text)
        for decode in example.decodes
    ]


def write_section(results: Results, root: Path) -> Section:
    grid = results.grid
    examples = traced_examples(results)
    shown = [layout.main_table(results), layout.paired_table(results)]
    write_tables(root / "tables" / grid.name, shown, layout.to_frame(results))
    answers = [answer_rows(example) for example in examples]
    if answers:
        table = Table(
            f"{grid.title}: the answers to the replayed prompts",
            [Column(heading, is_text=heading != "Passes") for heading in ANSWER_COLUMNS],
            [[[[text] for text in row] for row in rows] for rows in answers],
            has_prose=True,
        )
        records = [row for rows in answers for row in rows]
        frame = pd.DataFrame(records, columns=[heading.lower() for heading in ANSWER_COLUMNS])
        write_tables(root / "tables" / f"{grid.name}-answers", [table], frame)
    return Section(grid, shown, write_figures(results, examples, root / "figures"), examples)


def write_report(root: Path, runs: list[RunFolder]) -> Report:
    """One process at a time, so that the last one to write has seen the other's results."""
    lock = FileLock(root / LOCK)
    with storage_errors(root):
        lock.acquire()
    try:
        return write_files(root, runs)
    finally:
        lock.release()


def write_files(root: Path, runs: list[RunFolder]) -> Report:
    summary = write_summary(root, runs)
    grids, unreadable = find_grids(root, runs)
    results = {grid.name: measure(grid, folder) for grid, folder in grids}
    sections = {name: write_section(table, root) for name, table in results.items()}
    claims, unreadable_claims = write_claims(root)
    frontiers, unreadable_frontiers = write_frontiers(root)
    leaderboard = write_leaderboard(root, results.values())
    seeds = write_seeds(root, results.values())
    scaling = write_scaling(root, runs)
    page = render_page(list(sections.values()), claims, frontiers, leaderboard, seeds, scaling)
    write_file(root / "report.html", page)
    names = [section.name for section in frontiers if section.settings] + list(sections)
    names += [section.name for section in scaling]
    write_file(root / "tables.tex", latex_document([f"tables/{name}.tex" for name in names]))
    optional = {
        "frontier.csv, frontier.md": frontiers,
        "scaling.md": scaling,
        "leaderboard.csv": leaderboard,
        "pass_at_k.csv": seeds and seeds.figures,
    }
    written = [name for name, is_written in optional.items() if is_written]
    written += ["summary.csv", "tables/", "figures/"]
    logger.info("Wrote %s and report.html in %s", ", ".join(written), root)
    unreadable += unreadable_claims + unreadable_frontiers
    return Report(
        summary, results, sections, unreadable, claims, frontiers, leaderboard, seeds, scaling
    )
