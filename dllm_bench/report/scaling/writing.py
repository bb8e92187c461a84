"""Writes the table, the figures and scaling.md of each model and task with a full batch."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from dllm_bench.metrics.intervals import interval_columns
from dllm_bench.metrics.scaling import POINT_MEASURES, Point, Scaling, Series, Size, measure_scaling
from dllm_bench.report.figures import SavedFigure
from dllm_bench.report.files import write_tables
from dllm_bench.report.scaling import wording
from dllm_bench.report.scaling.figures import write_scaling_figures
from dllm_bench.report.tables.markup import Column, Table, estimate_text, markdown_text, to_markdown
from dllm_bench.store.files import write_file
from dllm_bench.store.folder import RunFolder


@dataclass(frozen=True)
class ScalingSection:
    name: str  # the stem of its files
    scaling: Scaling
    table: Table
    findings: list[str]
    figures: list[SavedFigure]

    def to_markdown(self) -> str:
        findings = "".join(f"\n{markdown_text(text)}\n" for text in self.findings)
        return to_markdown(self.table) + findings


def status_of(point: Point) -> str:
    if point.error:
        return "does not fit" if point.is_too_large else "failed"
    return point.data.status


def row_of(scaling: Scaling, series: Series, size: Size) -> dict[str, str]:
    """By heading. A point with no throughput has its status in that place."""
    point = series.points[size]
    row = {"Decoder": series.label, "Length": str(size.gen_length), "Batch": str(size.batch_size)}
    for measure in POINT_MEASURES:
        estimate = point.values.get(measure.name)
        row[measure.heading] = estimate_text(estimate, measure.number_format) if estimate else ""
    row["Throughput"] = row["Throughput"] or status_of(point)
    for baseline in scaling.baselines:
        lead = point.leads.get(baseline.label)
        row[f"Lead over {baseline.label}"] = estimate_text(lead.ratio, ".2f") if lead else ""
    return row | {"Items": str(len(point.data.samples)) if point.values else ""}


def table_of(scaling: Scaling) -> Table:
    sections = [[row_of(scaling, each, size) for size in each.points] for each in scaling.series]
    rows = [row for section in sections for row in section]
    headings = [heading for heading in rows[0] if any(row[heading] for row in rows)]
    return Table(
        f"Scaling of {wording.title(scaling)}",
        [Column(heading, is_text=heading == "Decoder") for heading in headings],
        [[[[row[heading]] for heading in headings] for row in section] for section in sections],
        wording.cautions(scaling),
        protocol=wording.protocol(scaling),
    )


def record_of(scaling: Scaling, series: Series, size: Size) -> dict[str, Any]:
    point = series.points[size]
    record: dict[str, Any] = {"model": series.model, "task": scaling.task, "decoder": series.label}
    record |= size._asdict() | {"status": status_of(point), "n": len(point.data.samples)}
    for measure in POINT_MEASURES:
        record |= interval_columns(measure.name, point.values.get(measure.name))
    for baseline in scaling.baselines:
        if baseline.label in point.leads:
            column = "lead" if baseline.model == scaling.model else "lead_over_baseline_model"
            record |= interval_columns(column, point.leads[baseline.label].ratio)
    runs = " ".join(run.path.name for run in point.runs)
    return record | {"device": point.data.device, "error": point.error, "runs": runs}


def write_scaling(root: Path, runs: list[RunFolder]) -> list[ScalingSection]:
    sections: list[ScalingSection] = []
    for scaling in measure_scaling(runs):
        name = re.sub(r"[^\w.-]", "_", f"scaling-{Path(scaling.model).name[-40:]}-{scaling.task}")
        if any(section.name == name for section in sections):  # under other conditions
            name += f"-{len(sections)}"
        table = table_of(scaling)
        records = [
            record_of(scaling, each, size) for each in scaling.series for size in each.points
        ]
        write_tables(root / "tables" / name, [table], pd.DataFrame(records))
        figures = write_scaling_figures(scaling, root / "figures" / name)
        sections.append(ScalingSection(name, scaling, table, wording.findings(scaling), figures))
    if sections:
        write_file(root / "scaling.md", "\n".join(section.to_markdown() for section in sections))
    return sections
