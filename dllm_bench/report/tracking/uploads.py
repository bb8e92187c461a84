"""What each W&B run holds: one for a run of a sweep, and one for a cell of a paper's table."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from dllm_bench.hashing import digest
from dllm_bench.metrics.summary import summary_rows
from dllm_bench.metrics.tables.grid import SUFFIX, read_grid
from dllm_bench.metrics.tables.results import Result, Results, measure
from dllm_bench.metrics.tables.sweeps import sweep_grid
from dllm_bench.report.summary import readable_runs
from dllm_bench.report.tables.layout import cell_record
from dllm_bench.report.tracking import Figure
from dllm_bench.report.tracking.config import PublicRun, public_model
from dllm_bench.store.folder import RunFolder

MODEL_FACTS = ("source", "model_name")
RUN_RECORD = "wandb.json"
CELL_RECORDS = "wandb-cells"


@dataclass(frozen=True)
class Upload:
    name: str
    group: str
    job_type: str
    config: dict[str, Any]
    values: dict[str, Any]
    runs: list[RunFolder]  # whose answers were scored
    all_figures: Callable[[], list[Figure]]  # drawn only if something is to be logged
    record: Path  # the file that keeps its W&B id

    def figures(self) -> list[Figure]:
        paths = {str(run.path) for run in self.runs}
        return [figure for figure in self.all_figures() if paths.intersection(figure.runs)]


def numbers_and_status(row: dict[str, Any]) -> dict[str, Any]:
    numbers = {
        key: value
        for key, value in row.items()
        if isinstance(value, int | float) and not isinstance(value, bool)
    }
    return numbers | {"status": row["status"]}


def public_row(row: Result) -> Result:
    """A figure's caption names the model, and the folder that its weights came from."""
    cell = row.cell.model_copy(update={"model": public_model(row.cell.model)})
    names = {key: public_model(row.facts[key]) for key in MODEL_FACTS if key in row.facts}
    return replace(row, cell=cell, facts=row.facts | names)


def public_results(results: Results) -> Results:
    return replace(results, rows=[public_row(row) for row in results.rows])


def draw(results: Results, folder: Path) -> list[Figure]:
    from dllm_bench.report.figures import write_figures
    from dllm_bench.report.replay.examples import traced_examples

    public = public_results(results)
    return list(map(Figure.of, write_figures(public, traced_examples(public), folder)))


def run_uploads(root: Path, groups: dict[Path, str], scratch: Path) -> Iterator[Upload]:
    """`groups` has each run's folder, with its W&B group."""

    @cache
    def figures() -> list[Figure]:
        grid = sweep_grid([PublicRun(path) for path in groups], root)
        return draw(measure(grid, root), scratch)

    runs = [RunFolder(path) for path in groups]
    for run, row in zip(runs, summary_rows(runs, readable_runs(root)[0]), strict=True):
        yield Upload(
            name=run.path.name,
            group=groups[run.path],
            job_type="timed" if row["timed"] else "batched",
            config=PublicRun(run.path).config,
            values=numbers_and_status(row),
            runs=[run],
            all_figures=figures,
            record=run.path / RUN_RECORD,
        )


def cell_uploads(root: Path, table: str, drawn: list[Figure], scratch: Path) -> Iterator[Upload]:
    """`drawn` are the report's figures, which are drawn again if they show a path."""
    results = measure(read_grid(root / f"{table}{SUFFIX}"), root)
    is_public = public_results(results).rows == results.rows
    figures = drawn.copy if is_public else cache(partial(draw, results, scratch))
    for row in results.rows:
        if not row.values:
            continue
        cell = public_row(row).cell
        labels = {"table": table, "model": cell.model, "task": cell.task, "method": cell.method}
        config = PublicRun(root / cell.speed_runs[0]).config if cell.speed_runs else {}
        yield Upload(
            name=f"{cell.model} on {cell.task}: {cell.method}",
            group=table,
            job_type="cell",
            config=config | {"cell": labels},
            values=numbers_and_status(cell_record(results, row)),
            runs=[RunFolder(root / path) for path in cell.accuracy_runs],
            all_figures=figures,
            record=root / CELL_RECORDS / f"{digest(labels)[:16]}.json",
        )
