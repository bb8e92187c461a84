"""Measures the comparisons that a claim makes, from the runs that the stored grids name."""

from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path

from dllm_bench.errors import StorageError
from dllm_bench.metrics.comparison import can_fit_alpha
from dllm_bench.metrics.decisions import MOST_ERRORS, Comparison, Contrast, contrast, mean_contrast
from dllm_bench.metrics.likeness import Aspect, why_unlike
from dllm_bench.metrics.quantities import DENOISING_ONLY, QUANTITIES, Quantity, paired_counts
from dllm_bench.metrics.run_data import RunData
from dllm_bench.metrics.timing import timings_in_turn
from dllm_bench.report.claims import Claim, ClaimTest
from dllm_bench.report.grid import SUFFIX, Cell, Grid, read_grid
from dllm_bench.report.markup import CellItems
from dllm_bench.report.results import CellRuns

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
    devices: set[str]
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
    quantity = QUANTITIES[test.metric]
    other = f" {'over' if quantity.is_ratio else 'minus'} {test.against}" if test.against else ""
    bounds = {"above": test.above, "below": test.below}.items()
    wanted = " and ".join(f"{side} {bound:g}" for side, bound in bounds if bound is not None)
    return f"{quantity.label} of {test.method}{other}, claimed {wanted} ({where})"


class EvidenceReader:
    def __init__(self, folder: Path, paper: str) -> None:
        self._folder, self._paper = folder, paper
        self._grid = cache(self._read_grid)
        self._runs = lru_cache(CELLS_IN_MEMORY)(self._read_runs)

    def for_claim(self, claim: Claim) -> Evidence:
        evidence = Evidence()
        for test in claim.tests:
            try:
                self._grid(test.table)
                if not test.tasks:
                    label = QUANTITIES[test.metric].label
                    raise NoEvidence(f"at this scale no task has a {label}")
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
        elif parts := list(tasks.values()):
            mean = mean_contrast([p.contrast for p in parts], [p.data_set for p in parts])
            add(f"mean over {len(parts)} of {len(test.tasks)} tasks", mean, parts)

    def _read_grid(self, name: str) -> Grid:
        if not (file := self._folder / f"{name}{SUFFIX}").exists():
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
        renamed = DENOISING_ONLY if self._grid(test.table).denoising_only else {}
        quantity = QUANTITIES[renamed.get(test.metric, test.metric)]
        cell, _ = self._runs(test.table, model, task, test.method)
        baseline = cell.baseline if quantity.uses_baseline else None
        if quantity.uses_baseline and not baseline:
            raise NoEvidence(f"the {quantity.label} needs a baseline, and the table has none")
        methods = [method for method in (test.method, test.against, baseline) if method]
        cells, runs = zip(*(self._runs(test.table, model, task, m) for m in methods), strict=True)
        is_score = quantity.source == "scores"
        data = [own.accuracy if is_score else own.speed for own in runs]
        check_comparable(quantity, data, [key for own in cells for key in own.own_options])
        counted = timed_in_turn(data) if quantity.is_timed else data
        keys, counts = paired_counts(counted, quantity.source, cell.score)
        if not keys:
            needed = {"scores": "graded", "samples": "decoded", "traces": "traced"}[quantity.source]
            raise NoEvidence(f"no item has been {needed} for all the methods that are compared")
        theirs, base = counts[1] if test.against else None, counts[-1] if baseline else None
        if (estimate := contrast(quantity, counts[0], theirs, base)) is None:
            raise NoEvidence(f"the {quantity.label} is not defined on these items")
        return TaskEvidence(
            estimate,
            list(cells),
            data_set=data[0].manifest["identity"]["conditions"]["task"],
            weights=data[0].manifest["config"]["model"]["source"],
            devices={own.setup_of(s).device for own in counted for s in own.samples.values()},
            is_timed=quantity.is_timed,
            caveats=[why for own in cells for why in own.unlike] + caveats_of(quantity, data),
            behind=self._items_behind(list(cells), is_score, keys),
        )

    def _items_behind(self, cells: list[Cell], is_score: bool, keys: list[str]) -> CellItems:
        """The method's cell comes first, and then the one that it is compared with, if any."""

        def runs(cell: Cell) -> tuple[Path, ...]:
            paths = cell.accuracy_runs if is_score else cell.speed_runs
            return tuple(self._folder / path for path in paths)

        cell = cells[0]
        title = f"{cell.model} on {cell.task}: {cell.method}"
        other_runs = runs(cells[1]) if cells[1:] else ()
        return CellItems(title, runs(cell), other_runs, cell.score, frozenset(keys))


def check_comparable(quantity: Quantity, runs: list[RunData], own_options: list[str]) -> None:
    """If the quantity uses a baseline, that is the last of `runs`."""
    is_score = quantity.source == "scores"
    aspect = Aspect.SCORES if is_score else Aspect.TIMES if quantity.is_timed else Aspect.COUNTS
    for run in runs:
        reason = why_unlike(runs[0], run, aspect, own_options)
        if reason:
            raise NoEvidence(f"the methods are not comparable. {reason.removesuffix('.')}")
    # An answer that was not graded still has its counts and its timing.
    if max(run.error_share if is_score else run.undecoded_share for run in runs) > MOST_ERRORS:
        raise NoEvidence("more than a tenth of the items ended in an error")
    if not is_score and not all(run.samples for run in runs):
        raise NoEvidence("some cells have not been timed")
    if quantity.is_fitted and not all(can_fit_alpha(run, runs[-1]) for run in runs[:-1]):
        raise NoEvidence("α is fitted only to a method that overlaps the baseline's blocks")


def timed_in_turn(runs: list[RunData]) -> list[RunData]:
    """The runs, with only the timings of the turns that they all took."""
    keys = [key for key in runs[0].samples if all(key in run.samples for run in runs)]
    timings = timings_in_turn(runs, keys)
    if keys and not all(timings):
        raise NoEvidence(NOT_IN_TURN)
    return [run.with_samples(own) for run, own in zip(runs, timings, strict=True)]


def caveats_of(quantity: Quantity, runs: list[RunData]) -> list[str]:
    caveats = []
    if quantity.source == "scores":
        if any(run.failed for run in runs):
            caveats.append("items that a decoder failed count as wrong")
        if any(run.error_share for run in runs):
            caveats.append("items with an error that is not the decoder's are left out")
    elif any(run.undecoded for run in runs):
        caveats.append("items with an error are left out, which may flatter a decoder")
    if quantity.is_timed and runs[0].manifest["identity"]["conditions"]["device_type"] != "cuda":
        caveats.append("it was not timed on a GPU")
    return caveats
