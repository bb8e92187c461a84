"""Measures the comparisons that a claim makes, from the runs that the stored grids name."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path

from dllm_bench.errors import StorageError
from dllm_bench.metrics.behind import CellItems
from dllm_bench.metrics.claims.layout import Claim, ClaimTest
from dllm_bench.metrics.contrasts import Contrast, mean_contrast
from dllm_bench.metrics.decisions import MAX_ERROR_RATE, Comparison
from dllm_bench.metrics.definitions import MEASURES, measure_in_cell
from dllm_bench.metrics.likeness import Aspect
from dllm_bench.metrics.measure import Measure
from dllm_bench.metrics.paired import Gap, Measurement, Pairing, Unmeasurable
from dllm_bench.metrics.run_data import RunData
from dllm_bench.metrics.tables.grid import SUFFIX, Cell, Grid, read_grid
from dllm_bench.metrics.tables.results import CellRuns

CELLS_IN_MEMORY = 6
NOT_IN_TURN = "the methods were not timed in turn; the same command times them again"


class NoEvidence(Exception):
    """A comparison cannot be measured. The message is the reason, for the reader."""


@dataclass(frozen=True)
class TaskEvidence:
    """One test, measured for one model on one task."""

    contrast: Contrast
    cells: list[Cell]
    data_set: str
    weights: str
    devices: Collection[str]
    is_timed: bool
    caveats: list[str]
    behind: CellItems


@dataclass(frozen=True)
class MeasuredComparison:
    text: str
    test: ClaimTest
    comparison: Comparison
    tasks: list[TaskEvidence]
    is_partial: bool = False  # a mean that lacks some of its tasks, and so decides nothing

    @property
    def items(self) -> int:
        return sum(task.contrast.fewest_items for task in self.tasks)

    @property
    def behind(self) -> list[CellItems]:
        return [task.behind for task in self.tasks]


@dataclass
class Evidence:
    measured: list[MeasuredComparison] = field(default_factory=list)
    gaps: dict[str, list[str]] = field(default_factory=dict)  # by reason, where it applies


def describe(test: ClaimTest, where: str) -> str:
    measure = MEASURES[test.metric]
    subject = f"{measure.words} of {test.method}"
    if test.against:
        subject += f" {'over' if measure.scale.is_ratio else 'minus'} {test.against}"
    bounds = []
    if test.above is not None:
        bounds.append(f"above {test.above:g}")
    if test.below is not None:
        bounds.append(f"below {test.below:g}")
    return f"{subject}, claimed {' and '.join(bounds)} ({where})"


class EvidenceReader:
    def __init__(self, folder: Path, paper: str) -> None:
        self._folder = folder
        self._paper = paper
        self._grid = cache(self._read_grid)
        self._runs = lru_cache(CELLS_IN_MEMORY)(self._read_runs)

    def for_claim(self, claim: Claim) -> Evidence:
        evidence = Evidence()
        for test in claim.tests:
            try:
                self._grid(test.table)
                if not test.tasks:
                    raise NoEvidence(f"at this scale no task has a {MEASURES[test.metric].words}")
            except NoEvidence as gap:
                evidence.gaps[str(gap)] = []
                continue
            for model in test.models:
                self._add(evidence, test, model)
        return evidence

    def _add(self, evidence: Evidence, test: ClaimTest, model: str) -> None:
        tasks = {}
        for task in test.tasks:
            try:
                tasks[task] = self._measure(test, model, task)
            except NoEvidence as gap:
                evidence.gaps.setdefault(str(gap), []).append(f"{model} on {task}")

        def add(where: str, estimate: Contrast, parts: list[TaskEvidence]) -> None:
            comparison = Comparison(estimate, test.above, test.below)
            is_partial = test.over == "mean" and len(parts) < len(test.tasks)
            text = describe(test, f"{model}, {where}")
            evidence.measured.append(MeasuredComparison(text, test, comparison, parts, is_partial))

        if test.over == "each" or len(test.tasks) == 1:
            for task, part in tasks.items():
                add(task, part.contrast, [part])
        elif tasks:
            parts = list(tasks.values())
            data_sets = [part.data_set for part in parts]
            mean = mean_contrast([part.contrast for part in parts], data_sets)
            add(f"mean over {len(parts)} of {len(test.tasks)} tasks", mean, parts)

    def _read_grid(self, name: str) -> Grid:
        file = self._folder / f"{name}{SUFFIX}"
        if not file.exists():
            table = name.removesuffix("-tiny").removeprefix(f"{self._paper}-")
            raise NoEvidence(f"the table {name} has not been run; add table={table}")
        try:
            return read_grid(file)
        except StorageError:
            raise NoEvidence(f"{file.name} cannot be read") from None

    def _read_runs(self, table: str, model: str, task: str, method: str) -> tuple[Cell, CellRuns]:
        cell = next((c for c in self._grid(table).cells if c.key == (model, task, method)), None)
        runs = cell and CellRuns.read(cell, self._folder)
        if cell and runs and (runs.accuracy.samples or runs.accuracy.failed or runs.speed.samples):
            return cell, runs
        if cell and cell.failure:
            raise NoEvidence(f"a cell failed: {cell.failure.removesuffix('.')}")
        raise NoEvidence("some cells have not been run")

    def _measure(self, test: ClaimTest, model: str, task: str) -> TaskEvidence:
        cell, _ = self._runs(test.table, model, task, test.method)
        measure = measure_in_cell(test.metric, cell.score, self._grid(test.table).denoising_only)
        is_score = measure.aspect is Aspect.SCORES
        baseline = cell.baseline if measure.needs_baseline else None
        cells = []
        runs: dict[str | None, RunData] = {}
        for method in dict.fromkeys(filter(None, (test.method, test.against, baseline))):
            method_cell, cell_runs = self._runs(test.table, model, task, method)
            cells.append(method_cell)
            runs[method] = cell_runs.accuracy if is_score else cell_runs.speed
        run = runs[test.method]
        own_options = [key for method_cell in cells for key in method_cell.own_options]
        pairing = Pairing(run, runs.get(baseline), own_options, against=runs.get(test.against))
        found = measure_for_verdict(pairing, measure, cell.score)
        reasons = [reason for method_cell in cells for reason in method_cell.unlike]
        return TaskEvidence(
            found.contrast,
            cells,
            data_set=run.manifest["names"]["task"],
            weights=run.manifest["config"]["model"]["source"],
            devices=found.devices or {data.device for data in runs.values() if data.device},
            is_timed=measure.aspect is Aspect.TIMES,
            caveats=reasons + caveats_of(measure, list(runs.values())),
            behind=self._items_behind(cells, is_score, found.keys),
        )

    def _items_behind(self, cells: list[Cell], is_score: bool, keys: frozenset[str]) -> CellItems:
        """The method's cell comes first, and then the one that it is compared with, if any."""

        def runs(cell: Cell) -> tuple[Path, ...]:
            paths = cell.accuracy_runs if is_score else cell.speed_runs
            return tuple(self._folder / path for path in paths)

        cell = cells[0]
        title = f"{cell.model} on {cell.task}: {cell.method}"
        other_runs = runs(cells[1]) if cells[1:] else ()
        return CellItems(title, runs(cell), other_runs, cell.score, keys)


def measure_for_verdict(pairing: Pairing, measure: Measure, score: str) -> Measurement:
    """A table shows some numbers with a mark that a verdict may not rest on."""
    runs = pairing.runs_for(measure.needs_baseline)
    # An answer that was not graded still has its counts and its timing.
    is_score = measure.aspect is Aspect.SCORES
    if max(run.error_share if is_score else run.undecoded_share for run in runs) > MAX_ERROR_RATE:
        raise NoEvidence("more than a tenth of the items ended in an error")
    try:
        found = pairing.measure(measure, score)
    except Unmeasurable as gap:
        raise NoEvidence(str(gap)) from None
    if found.contrast.scale.is_ratio and not found.contrast.value:  # it has no logarithm
        raise NoEvidence(Gap.UNDEFINED.value.format(measure=measure.words))
    if found.is_timed_apart:
        raise NoEvidence(NOT_IN_TURN)
    return found


def caveats_of(measure: Measure, runs: list[RunData]) -> list[str]:
    caveats = []
    if measure.aspect is Aspect.SCORES:
        if any(run.failed for run in runs):
            caveats.append("items that a decoder failed count as wrong")
        if any(run.error_share for run in runs):
            caveats.append("items with an error that is not the decoder's are left out")
    elif any(run.undecoded for run in runs):
        caveats.append("items with an error are left out, which may flatter a decoder")
    device_type = runs[0].manifest["identity"]["conditions"]["device_type"]
    if measure.aspect is Aspect.TIMES and device_type != "cuda":
        caveats.append("it was not timed on a GPU")
    return caveats
