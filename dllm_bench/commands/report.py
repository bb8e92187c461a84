"""`dllm-bench report`."""

from pathlib import Path

from dllm_bench.report.claims_screen import verdict_screen
from dllm_bench.report.summary import readable_runs
from dllm_bench.report.tables.terminal import paragraph, render, render_frontier
from dllm_bench.report.writing import write_report


def report(root: Path) -> int:
    runs, unreadable = readable_runs(root)
    if runs:
        written = write_report(root, runs)
        if written.claims:
            print(verdict_screen(written.claims), end="\n\n")
        print(render(written.summary))
        for section in written.frontiers:
            print("", render_frontier(section.decoders, section.ranking), sep="\n")
        for scaling in written.scaling:
            print("", render_frontier(scaling.table, scaling.findings), sep="\n")
        if written.seeds and written.seeds.table.sections:
            print("", render_frontier(written.seeds.table, []), sep="\n")
        elif written.seeds:
            print("", *map(paragraph, written.seeds.table.notes), sep="\n")
        if written.leaderboard:
            print("", render_frontier(written.leaderboard, []), sep="\n")
        unreadable += written.unreadable_grids
    return int(bool(unreadable))
