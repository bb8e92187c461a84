"""Measures the comparisons that a claim makes, from the runs that the stored grids name."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from statistics import fmean

from dllm_bench.errors import StorageError
from dllm_bench.metrics.behind import CellItems
from dllm_bench.metrics.claims.first_items import as_first_timed, first_items, stored_items
from dllm_bench.metrics.claims.layout import (
    DECODES_AN_ITEM,
    CellCost,
    CellKey,
    Claim,
    ClaimTest,
    ItemKind,
)
from dllm_bench.metrics.claims.measured import StoredItems, TaskEvidence
from dllm_bench.metrics.claims.rungs import RUNGS, ClaimStanding, claim_standing
from dllm_bench.metrics.decisions import MAX_ERROR_RATE
from dllm_bench.metrics.definitions import measure_in_cell
from dllm_bench.metrics.likeness import Aspect
from dllm_bench.metrics.measure import Measure
from dllm_bench.metrics.paired import Gap, Measurement, Pairing, Unmeasurable
from dllm_bench.metrics.run_data import RunData
from dllm_bench.metrics.tables.grid import SUFFIX, Cell, Grid, read_grid
from dllm_bench.store.folder import ITEMS, RunFolder

RUNS_IN_MEMORY = 6
NOT_RUN = "some cells have not been run"
NOT_IN_TURN = "the methods were not timed in turn; the same command times them again"
# More items do not close these gaps.
LASTING_GAPS = (Gap.NO_BASELINE, Gap.UNLIKE, Gap.NOT_BATCHED, Gap.NO_OVERLAP, Gap.NOT_STORED)


class NoEvidence(Exception):
    """A comparison cannot be measured. The message is the reason, for the reader."""

    def __init__(self, reason: str, is_lasting: bool = False) -> None:
        super().__init__(reason)
        self.is_lasting = is_lasting


def run_paths(cell: Cell, is_scored: bool) -> list[str]:
    return cell.accuracy_runs if is_scored else cell.speed_runs


class EvidenceReader:
    """It reads each file once, so a later look needs a new reader."""

    def __init__(self, folder: Path, paper: str, costs: Sequence[CellCost] = ()) -> None:
        self._folder = folder
        self._paper = paper
        self._costs = {cost.cell: cost for cost in costs}
        self._grid = cache(self._read_grid)
        self._listed_items = cache(self._count_listed_items)
        self._run = lru_cache(RUNS_IN_MEMORY)(self._read_run)

    def standing(self, claim: Claim) -> ClaimStanding[StoredItems]:
        return claim_standing(claim, self._task_items)

    def _task_items(self, test: ClaimTest, model: str, task: str) -> StoredItems:
        items = self._before_any_run(test, model, task)
        try:
            return self._with_runs(items, test, model, task)
        except NoEvidence as gap:
            return replace(items, gap=str(gap), is_blocked=gap.is_lasting)

    def _before_any_run(self, test: ClaimTest, model: str, task: str) -> StoredItems:
        """The task's size and costs."""
        key = (test.table, model, task, test.method)
        sizes: list[tuple[int | None, str | None]] = [(RUNGS[test.kind][-1], None)]
        baseline = None
        listed = self._costs[key].items if key in self._costs else None
        with suppress(NoEvidence):
            cell = self._cell(key)
            baseline = cell.baseline
            listed = self._listed_items(key) or listed
            sizes.append((cell.accuracy_limit, "limit"))
        sizes.append((listed, None))
        sizes.append((test.limit, "trace_items" if test.kind is ItemKind.TRACED else "speed_items"))
        known = [(size, limit_key) for size, limit_key in sizes if size is not None]
        size, limit_key = min(known, key=lambda pair: pair[0])
        keys = [(test.table, model, task, method) for method in test.methods(baseline)]
        costs = [self._costs[key] for key in keys if key in self._costs]
        return StoredItems(
            size,
            limit_key=limit_key,
            seconds=dict.fromkeys(keys)
            | {cost.cell: cost.seconds.get(test.kind) for cost in costs},
            training_seconds=max((cost.training_seconds for cost in costs), default=0.0),
        )

    def _with_runs(self, items: StoredItems, test: ClaimTest, model: str, task: str) -> StoredItems:
        is_scored = test.kind is ItemKind.SCORED
        keys = list(items.seconds)
        cells = [self._cell(key) for key in keys]
        runs = [first_items(self._run(key, is_scored), test.limit) for key in keys]
        score = cells[0].score
        measure = measure_in_cell(test.metric, score, self._grid(test.table).denoising_only)
        if measure.aspect is Aspect.TIMES and any(run.manifest.get("imported") for run in runs):
            raise NoEvidence("imported answers were not timed here", is_lasting=True)

        def measured(compared: list[RunData]) -> Measurement:
            by_method = {cell.method: run for cell, run in zip(cells, compared, strict=True)}
            pairing = Pairing(
                compared[0],
                by_method.get(cells[0].baseline or ""),
                [key for cell in cells for key in cell.own_options],
                against=by_method.get(test.against or ""),
            )
            return measure_for_verdict(pairing, measure, score)

        first_timed = [as_first_timed(run) for run in runs]
        stored = min(stored_items(first_timed, measure.source), items.size)
        at_rungs = {}
        for count in sorted({min(rung, stored) for rung in RUNGS[test.kind]}):
            with suppress(NoEvidence):
                at_rungs[count] = measured([first_items(run, count) for run in first_timed])
        items = replace(
            items,
            stored=stored,
            contrast={count: found.contrast for count, found in at_rungs.items()}.get,
            data_set=runs[0].manifest["names"]["task"],
            is_provisional=any(run.manifest.get("provisional") for run in runs),
            seconds={
                key: seconds_an_item(run, test.kind) or items.seconds[key]
                for key, run in zip(keys, runs, strict=True)
            },
        )
        try:
            found = measured(runs)
        except NoEvidence as gap:
            items = replace(items, gap=str(gap), is_blocked=gap.is_lasting)
            if not at_rungs:
                return items
            found = at_rungs[max(at_rungs)]  # trouble with later items does not undo a verdict
        reasons = [reason for cell in cells for reason in cell.unlike]
        evidence = TaskEvidence(
            found,
            cells,
            weights=runs[0].manifest["config"]["model"]["source"],
            devices=found.devices or {run.device for run in runs if run.device},
            is_timed=measure.aspect is Aspect.TIMES,
            caveats=reasons + caveats_of(measure, runs),
            behind=self._items_behind(cells, is_scored, found.keys),
        )
        return replace(items, evidence=evidence)

    def _read_grid(self, name: str) -> Grid:
        file = self._folder / f"{name}{SUFFIX}"
        if not file.exists():
            table = name.removesuffix("-tiny").removeprefix(f"{self._paper}-")
            raise NoEvidence(f"the table {name} has not been run; add table={table}")
        try:
            return read_grid(file)
        except StorageError:
            raise NoEvidence(f"{file.name} cannot be read", is_lasting=True) from None

    def _cell(self, key: CellKey) -> Cell:
        for cell in self._grid(key[0]).cells:
            if cell.key == key[1:]:
                return cell
        raise NoEvidence(NOT_RUN)

    def _count_listed_items(self, key: CellKey) -> int | None:
        """A cell's accuracy run lists all the items of its task, decoded or not."""
        paths = self._cell(key).accuracy_runs
        with suppress(StorageError):
            if paths:
                return len(RunFolder(self._folder / paths[0]).read(ITEMS)) or None
        return None

    def _read_run(self, key: CellKey, is_scored: bool) -> RunData:
        """A claim may time more items than its table shows, so `speed_limit` does not bind it."""
        cell = self._cell(key)
        folders = [RunFolder(self._folder / path) for path in run_paths(cell, is_scored)]
        with suppress(StorageError):
            runs = [RunData.read(folder, limit=cell.accuracy_limit) for folder in folders]
            if any(run.samples or run.failed for run in runs):
                return RunData.pooled(runs)
        if cell.failure:
            raise NoEvidence(f"a cell failed: {cell.failure.removesuffix('.')}", is_lasting=True)
        raise NoEvidence(NOT_RUN)

    def _items_behind(self, cells: list[Cell], is_scored: bool, keys: frozenset[str]) -> CellItems:
        """The method's cell comes first, and then the one that it is compared with, if any."""

        def runs(cell: Cell) -> tuple[Path, ...]:
            return tuple(self._folder / path for path in run_paths(cell, is_scored))

        cell = cells[0]
        title = f"{cell.model} on {cell.task}: {cell.method}"
        other_runs = runs(cells[1]) if cells[1:] else ()
        return CellItems(title, runs(cell), other_runs, cell.score, keys)


def seconds_an_item(run: RunData, kind: ItemKind) -> float | None:
    """With all its seeds. In a batch, an answer's `seconds` are its share."""
    seconds = [sample["seconds"] for sample in run.samples.values() if "seconds" in sample]
    if not seconds:
        return None
    return fmean(seconds) * len(run.seeds) * DECODES_AN_ITEM[kind]


def measure_for_verdict(pairing: Pairing, measure: Measure, score: str) -> Measurement:
    """A table shows some numbers with a mark that a verdict may not rest on."""
    runs = pairing.runs_for(measure.needs_baseline)
    # An answer that was not graded still has its counts and its timing.
    is_score = measure.aspect is Aspect.SCORES
    if max(run.error_share if is_score else run.undecoded_share for run in runs) > MAX_ERROR_RATE:
        raise NoEvidence("more than a tenth of the items ended in an error")
    try:
        found = pairing.measure(measure, score)
    except Unmeasurable as error:
        raise NoEvidence(str(error), is_lasting=error.gap in LASTING_GAPS) from None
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
    if any(run.manifest.get("provisional") for run in runs):
        caveats.append("its routers are provisional, and were trained on part of their recipe")
    return caveats
