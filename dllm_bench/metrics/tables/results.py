"""Measures each cell of a grid from its stored runs."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from dllm_bench.errors import StorageError
from dllm_bench.metrics import remarks, totals
from dllm_bench.metrics.contrasts import Contrast, mean_contrast
from dllm_bench.metrics.definitions import MEASURES, applies_to, measure_in_cell
from dllm_bench.metrics.intervals import Estimate
from dllm_bench.metrics.likeness import Aspect, judges_of
from dllm_bench.metrics.measure import Source
from dllm_bench.metrics.paired import Measurement, Pairing, timing_facts
from dllm_bench.metrics.run_data import RunData
from dllm_bench.metrics.scores import CORRECT, JUDGED
from dllm_bench.metrics.stages import stage_curves
from dllm_bench.metrics.tables.grid import MEAN, Cell, Grid, led_by_seconds
from dllm_bench.metrics.timing import fullest_turns, in_turns, preferring
from dllm_bench.store.folder import RunFolder
from dllm_bench.words import counted

# Where a cell's accuracy is by the paper's grader, this is the accuracy by ours.
OWN_ACCURACY = "own_accuracy"
CELL_MEASURES = MEASURES | {
    OWN_ACCURACY: replace(MEASURES["accuracy"], name=OWN_ACCURACY, heading="Our grader")
}


@dataclass(frozen=True)
class Coverage:
    """How much of its task a cell covers."""

    listed_items: int = 0  # decoded or not
    lists_whole_task: bool = False
    paired_speed_items: int = 0
    error_share: float = 0.0  # of the answers that were tried
    undecoded_share: float = 0.0  # of those that were tried for speed


@dataclass
class Result:
    """The measurements of one cell."""

    cell: Cell
    status: str  # the status of its runs, or `not run`
    values: dict[str, Estimate] = field(default_factory=dict)  # by the measure's name
    facts: dict[str, Any] = field(default_factory=dict)  # counts and conditions
    curve: list[dict[str, Any]] = field(default_factory=list)
    is_timed_apart: bool = False  # whether it and its baseline were not timed side by side
    coverage: Coverage = field(default_factory=Coverage)
    tasks: list["Result"] = field(default_factory=list)  # the rows that a mean averages
    decoder: str = ""  # the name of its config file
    display: dict[str, str] = field(default_factory=dict)  # the label and colour in that file
    keys: dict[str, frozenset[str]] = field(default_factory=dict)  # the answers behind each value
    unlike: dict[Aspect, str] = field(default_factory=dict)  # why it is not compared with baseline
    remarks: list[str] = field(default_factory=list)
    is_partial: bool = False  # whether some item that was asked for is still to be done
    is_provisional: bool = False  # whether its routers have had only a share of their recipe
    contrasts: dict[str, Contrast] = field(default_factory=dict)  # from which a mean is taken
    mcnemar_p: float | None = None
    data_set: str = ""  # the name of its task's config file

    def add(self, name: str, found: Measurement | None) -> None:
        if found:
            self.contrasts[name] = found.contrast
            self.values[name] = found.contrast.estimate
            self.keys[name] = found.keys

    def can_be_best(self, metric: str) -> bool:
        """Not by a number that was measured otherwise, or that failures may have raised."""
        aspect = CELL_MEASURES[metric].aspect
        is_flattered = aspect is not Aspect.SCORES and self.coverage.undecoded_share > 0
        return aspect not in self.unlike and not is_flattered


@dataclass(frozen=True)
class Results:
    grid: Grid
    folder: Path  # the paths of the cells' runs start here
    rows: list[Result]

    @cached_property
    def cells(self) -> dict[tuple[str, str, str | None], Cell]:
        return {row.cell.key: row.cell for row in self.rows}

    @cached_property
    def highest(self) -> dict[tuple[str, str, str], float]:
        """By model, task and metric. A metric on which all the rows agree has none."""
        values = defaultdict(set)
        for row in self.rows:
            for metric, estimate in row.values.items():
                if row.can_be_best(metric):
                    values[row.cell.model, row.cell.task, metric].add(estimate.value)
        return {key: max(distinct) for key, distinct in values.items() if len(distinct) > 1}

    def by_panel(self) -> dict[tuple[str, str], list[Result]]:
        """The measured rows, by model and task."""
        panels = defaultdict(list)
        for row in self.rows:
            if row.values:
                panels[row.cell.model, row.cell.task].append(row)
        return dict(panels)


def read_pooled(folder: Path, paths: list[str], limit: int | None) -> RunData:
    return RunData.pooled([RunData.read(RunFolder(folder / path), limit=limit) for path in paths])


def turns_of_panel(cells: list[Cell], folder: Path) -> dict[str, str]:
    """A claim times its own rows further, so a column of TPS is from the turns that most took."""
    runs = []
    for cell in cells:
        if cell.speed_runs:
            with suppress(StorageError):
                runs.append(read_pooled(folder, cell.speed_runs, cell.speed_limit))
    return fullest_turns(runs)


@dataclass(frozen=True)
class CellRuns:
    """A cell's accuracy runs and its speed runs, each with their seeds pooled."""

    accuracy: RunData
    speed: RunData

    @classmethod
    def read(cls, cell: Cell, folder: Path) -> "CellRuns | None":
        """None unless every run of the cell has begun."""
        if not cell.accuracy_runs or not cell.speed_runs:
            return None
        try:
            accuracy = read_pooled(folder, cell.accuracy_runs, cell.accuracy_limit)
            if (cell.speed_runs, cell.speed_limit) == (cell.accuracy_runs, cell.accuracy_limit):
                return cls(accuracy, accuracy)
            return cls(accuracy, read_pooled(folder, cell.speed_runs, cell.speed_limit))
        except StorageError:
            return None

    @property
    def is_partial(self) -> bool:
        if self.status == "ungraded":
            return bool(self.accuracy.scored)
        is_untried = len(self.speed.samples) + self.speed.undecoded < self.speed.asked
        return self.status == "incomplete" and (self.accuracy.is_partial or is_untried)

    @property
    def status(self) -> str:
        status = self.accuracy.status
        is_fully_timed = len(self.speed.samples) == self.speed.asked
        return "incomplete" if status == "complete" and not is_fully_timed else status


def add_measures(
    row: Result, scores: Pairing, speeds: Pairing, own_speed: RunData, grid: Grid
) -> None:
    """A paper's cell has one pair of runs for its scores, and another for everything else."""
    score = row.cell.score
    alone = Pairing(own_speed)
    for name in MEASURES:
        measure = measure_in_cell(name, score, grid.denoising_only)
        if applies_to(measure, score):
            pairing = scores if measure.aspect is Aspect.SCORES else speeds
            if measure.source is Source.TIMINGS and not measure.needs_baseline:
                pairing = alone
            row.add(name, pairing.measure_if_possible(measure, score))
    if score != CORRECT and score not in JUDGED:
        row.add(OWN_ACCURACY, scores.measure_if_possible(MEASURES["accuracy"]))
    row.mcnemar_p = scores.mcnemar_p(score)


def facts_of(data: CellRuns, cell: Cell) -> dict[str, Any]:
    accuracy = data.accuracy
    speed = data.speed
    conditions = speed.manifest["identity"]["conditions"]
    in_both = accuracy.samples.keys() & speed.samples.keys()
    changed = sum(accuracy.samples[key]["text"] != speed.samples[key]["text"] for key in in_both)
    has_two_runs = cell.accuracy_runs != cell.speed_runs
    timing = totals.timing_conditions(speed)
    if not speed.is_timed:
        timing["outside_device"] = None
    return {
        "n": accuracy.count_items(accuracy.scored),
        "answers": len(accuracy.scored),
        "seeds": len(cell.accuracy_runs),
        "speed_n": speed.count_items(speed.samples),
        "speed_answers": len(speed.samples),
        "traced_n": len(speed.traces),
        "decoder_errors": len(accuracy.failed),
        "answers_compared": len(in_both) if has_two_runs else None,
        "answers_changed": changed if has_two_runs else None,
        "flip_scope": totals.trace_totals(speed)["flip_scope"],
        **{key: conditions[key] for key in ("protocol", "gen_length", "stop_at_eos", "dtype")},
        "model_name": speed.manifest["names"]["model"],
        "source": speed.manifest["config"]["model"]["source"],
        "device_type": conditions["device_type"],
        "judge": ", ".join(sorted(judges_of(accuracy))) or None,
        "provisional": speed.manifest.get("provisional"),
        **timing,
    }


def coverage_of(data: CellRuns, cell: Cell, speeds: Pairing) -> Coverage:
    accuracy = data.accuracy
    limit = cell.accuracy_limit or accuracy.manifest["config"]["limit"]
    listed = accuracy.asked // len(cell.accuracy_runs)
    timed = speeds.timings.keys if speeds.timings else set()
    return Coverage(
        listed,
        lists_whole_task=limit is None or listed < limit,
        paired_speed_items=data.speed.count_items(timed),
        error_share=accuracy.error_share,
        undecoded_share=data.speed.undecoded_share,
    )


def measure_cell(
    cell: Cell, grid: Grid, data: CellRuns | None, baseline: CellRuns | None, turns: dict[str, str]
) -> Result:
    """The cell's times are from the `turns` of its panel, if it took any of them."""
    if data is None:
        return Result(cell, "failed" if cell.failure else "not run")
    scores = Pairing(data.accuracy, baseline.accuracy if baseline else None, cell.own_options)
    if baseline and baseline is not data:
        speeds = Pairing(preferring(data.speed, turns), baseline.speed, cell.own_options)
    else:
        speeds = Pairing(data.speed, baseline.speed if baseline else None, cell.own_options)
    manifest = data.speed.manifest
    row = Result(
        cell,
        status="failed" if cell.failure and not data.accuracy.samples else data.status,
        data_set=manifest["names"]["task"],
        facts=facts_of(data, cell) | timing_facts(speeds),
        curve=stage_curves(data.speed),
        is_timed_apart=speeds.timings is not None and not speeds.timings.is_in_turn,
        coverage=coverage_of(data, cell, speeds),
        decoder=manifest["names"]["decoder"],
        display=manifest.get("display", {}),
        is_partial=data.is_partial,
        is_provisional="provisional" in manifest,
    )
    in_panel = in_turns(data.speed, turns)
    add_measures(row, scores, speeds, in_panel or data.speed, grid)
    row.remarks = cell.remarks + remarks.about_items(data.accuracy)
    row.remarks += remarks.about_timings(data.speed)
    if in_panel and len(in_panel.turns) < len(data.speed.timings):
        row.remarks.append(
            f"Its TPS is from the {counted(len(in_panel.turns), 'answer')} on which it took turns "
            "with the rows beside it."
        )
    if baseline and data is not baseline:
        row.unlike = remarks.reasons_unlike(speeds, scores)
        row.remarks += remarks.about_likeness(row.unlike, str(cell.baseline))
        row.remarks += remarks.about_turns(speeds)
        if not in_panel:
            row.remarks += remarks.about_own_timings(speeds)
    return row


def mean_row(cell: Cell, rows: list[Result]) -> Result:
    """Tasks weigh equally. A measure that one task lacks has no mean."""
    data_sets = [row.data_set for row in rows]
    contrasts = {
        name: mean_contrast([row.contrasts[name] for row in rows], data_sets)
        for name in CELL_MEASURES
        if all(name in row.contrasts for row in rows)
    }
    if all(row.status == "complete" for row in rows):
        status = "complete"
    else:
        status = "incomplete" if contrasts else "not run"
    return Result(
        cell,
        status,
        values={name: contrast.estimate for name, contrast in contrasts.items()},
        contrasts=contrasts,
        is_timed_apart=any(row.is_timed_apart for row in rows),
        coverage=Coverage(undecoded_share=max(row.coverage.undecoded_share for row in rows)),
        tasks=rows,
        decoder=max(row.decoder for row in rows),
        display=max((row.display for row in rows), key=len),
        unlike={aspect: why for row in rows for aspect, why in row.unlike.items()},
        is_partial=any(row.is_partial for row in rows),
        is_provisional=any(row.is_provisional for row in rows),
    )


def measure(grid: Grid, folder: Path) -> Results:
    """No more than a cell and its baseline are in memory at once."""
    if grid.compares_models:
        grid = grid.model_copy(update={"columns": led_by_seconds(grid.columns)})
    cells = {cell.key: cell for cell in grid.cells}
    by_baseline = defaultdict(list)
    for cell in grid.cells:
        if cell.task != MEAN:
            by_baseline[cell.model, cell.task, cell.baseline].append(cell)
    rows = {}
    for key, compared in by_baseline.items():
        baseline = CellRuns.read(cells[key], folder) if key in cells else None
        turns = turns_of_panel(compared, folder) if grid.is_paper else {}
        for cell in compared:
            data = baseline if cell.key == key else CellRuns.read(cell, folder)
            rows[cell.key] = measure_cell(cell, grid, data, baseline, turns)
    tasks = sorted({task for _, task, _ in rows})
    for cell in grid.cells:
        if cell.task == MEAN:
            not_run = Result(cell, "not run")
            by_task = [rows.get((cell.model, task, cell.method), not_run) for task in tasks]
            rows[cell.key] = mean_row(cell, by_task)
    return Results(grid, folder, [rows[key] for key in cells])
