"""What earlier commands have left in the output folder, from which a forecast starts."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from dllm_bench.errors import StorageError
from dllm_bench.metrics.run_data import RunData
from dllm_bench.metrics.tables.grid import SUFFIX, Cell, read_grid
from dllm_bench.reproduce.cells import PlannedCell, PlannedTable
from dllm_bench.store.folder import RunFolder


@dataclass(frozen=True)
class StoredCell:
    scored: int
    timed: int
    traced: int
    routers_share: float  # of their recipe; 1 unless they are provisional


def read_cell(cell: Cell, planned: PlannedCell, folder: Path) -> StoredCell | None:
    """None if it has no runs, or if they are plainly not those of this command."""
    if not cell.speed_runs or len(cell.accuracy_runs) != len(planned.accuracy):
        return None
    accuracy = [RunData.read(RunFolder(folder / path)) for path in cell.accuracy_runs]
    speed = RunData.read(RunFolder(folder / cell.speed_runs[0]))
    if speed.manifest["config"]["gen_length"] != planned.speed[0].settings.gen_length:
        return None
    scored = min(len(run.samples) for run in accuracy)
    share = speed.manifest.get("provisional", 1.0)
    return StoredCell(scored, len(speed.samples), len(speed.traces), share)


def stored_cells(table: PlannedTable, folder: Path) -> dict[PlannedCell, StoredCell]:
    found = {}
    with suppress(StorageError):
        cells = {cell.key: cell for cell in read_grid(folder / f"{table.name}{SUFFIX}").cells}
        for planned in (each for each in table.cells if each.cell.key in cells):
            with suppress(StorageError):
                found[planned] = read_cell(cells[planned.cell.key], planned, folder)
    return {planned: stored for planned, stored in found.items() if stored}
