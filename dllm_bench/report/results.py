"""Measures each cell of a grid from its stored runs."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from dllm_bench.errors import StorageError
from dllm_bench.metrics import estimates, totals
from dllm_bench.metrics.comparison import Pair
from dllm_bench.metrics.dynamics import curves_with_intervals, dynamics, flip_estimate
from dllm_bench.metrics.intervals import Estimate, equal_weight_mean
from dllm_bench.metrics.likeness import Aspect, judges_of
from dllm_bench.metrics.promotion import block_diagnostics
from dllm_bench.metrics.run_data import RunData
from dllm_bench.metrics.timing import stall_counts
from dllm_bench.report import remarks
from dllm_bench.report.grid import MEAN, Cell, Grid
from dllm_bench.store.folder import RunFolder

FROM_ALL_ITEMS = ("accuracy", "own_accuracy", "accuracy_change", "mcnemar_p")
TIME_RATIOS = (
    *("speedup", "decode_speedup", "latency_ratio", "r", "r_wall", "predicted_speedup"),
    *("break_even_margin", "break_even_margin_fit"),
)


def aspect_of(metric: str) -> Aspect:
    """What two runs must have in common for their values of this metric to be compared."""
    if metric in FROM_ALL_ITEMS:
        return Aspect.SCORES
    return Aspect.TIMES if metric in (*TIME_RATIOS, "tps", "throughput") else Aspect.COUNTS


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
    values: dict[str, Estimate] = field(default_factory=dict)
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

    def add(self, values: dict[str, Estimate | None], keys: Iterable[str]) -> None:
        found = {metric: estimate for metric, estimate in values.items() if estimate is not None}
        self.values |= found
        self.keys |= dict.fromkeys(found, frozenset(keys))

    def can_be_best(self, metric: str) -> bool:
        """Not by a number that was measured otherwise, or that failures may have raised."""
        aspect = aspect_of(metric)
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
        return {key: max(own) for key, own in values.items() if len(own) > 1}

    def by_panel(self) -> dict[tuple[str, str], list[Result]]:
        """The measured rows, by model and task."""
        panels = defaultdict(list)
        for row in self.rows:
            if row.values:
                panels[row.cell.model, row.cell.task].append(row)
        return dict(panels)


@dataclass(frozen=True)
class CellRuns:
    """A cell's accuracy runs and its speed runs, each with their seeds pooled."""

    accuracy: RunData
    speed: RunData

    @classmethod
    def read(cls, cell: Cell, folder: Path) -> "CellRuns | None":
        """None unless every run of the cell has begun."""

        def pooled(paths: list[str], limit: int | None) -> RunData:
            return RunData.pooled([RunData.read(RunFolder(folder / p), limit=limit) for p in paths])

        if not cell.accuracy_runs or not cell.speed_runs:
            return None
        try:
            accuracy = pooled(cell.accuracy_runs, cell.accuracy_limit)
            if (cell.speed_runs, cell.speed_limit) == (cell.accuracy_runs, cell.accuracy_limit):
                return cls(accuracy, accuracy)
            return cls(accuracy, pooled(cell.speed_runs, cell.speed_limit))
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
        status, is_fully_timed = self.accuracy.status, len(self.speed.samples) == self.speed.asked
        return "incomplete" if status == "complete" and not is_fully_timed else status


def without_intervals(numbers: dict[str, Any]) -> dict[str, Estimate | None]:
    return {key: Estimate(number) for key, number in numbers.items() if isinstance(number, float)}


def add_own_values(row: Result, data: CellRuns, grid: Grid) -> None:
    run, accuracy = data.speed, data.accuracy
    scores = {"accuracy": row.cell.score}
    if row.cell.score != estimates.CORRECT:
        scores["own_accuracy"] = estimates.CORRECT
    for metric, score in scores.items():
        estimate = estimates.score_estimate(accuracy, score)
        row.add({metric: estimate}, estimates.scores_by_key(accuracy, score))

    speed = totals.speed(run)
    per_answer = {key: totals.ratio(speed[key], len(run.samples)) for key in ("passes", "edits")}
    row.add(without_intervals(block_diagnostics(run.samples.values()) | per_answer), run.samples)
    passes, clock = "passes", "seconds"
    if grid.denoising_only:
        passes, clock = "serving_passes", totals.pass_clock(run.with_samples(run.timings))
    tpf = estimates.rate_estimate(run, run.samples, "answer_tokens", passes)
    row.add({"tpf": tpf}, run.samples)
    tps = estimates.rate_estimate(run, run.timings, "answer_tokens", clock)
    row.add({"tps" if run.is_timed else "throughput": tps}, run.timings)

    traced = without_intervals(dynamics(list(run.traces.values())))
    traced["flip_rate"] = flip_estimate(run, run.traces)
    traced["flip_rate_canvas"] = flip_estimate(run, run.traces, "canvas_flips", "canvas_pairs")
    row.add(traced, run.traces)


def add_relative_values(row: Result, scores: Pair, speeds: Pair, grid: Grid) -> None:
    columns = speeds.columns()
    counts = without_intervals({key: columns.get(key) for key in ("alpha", "alpha_fit")})
    times = without_intervals({key: columns.get(key) for key in TIME_RATIOS})
    if speeds.run is not speeds.baseline:  # a baseline's own ratios have no interval
        counts = {"alpha": speeds.alpha(), "alpha_fit": speeds.alpha_fit()}
        clock = speeds.pass_clock if grid.denoising_only else "seconds"
        times["speedup"] = speeds.timed_rate("answer_tokens", clock)
        times["r"] = speeds.timed_rate(speeds.pass_clock, "passes")
        change, p = scores.score_change(row.cell.score)
        changes = without_intervals({"mcnemar_p": p}) | {"accuracy_change": change}
        row.add(changes, scores.score_changes(row.cell.score))
    row.add(counts, speeds.keys)
    if speeds.timings:
        row.add(times, speeds.timings.keys)
        row.facts |= {key: columns[key] for key in ("r_clock", "side_by_side")}
        row.is_timed_apart = not speeds.timings.is_in_turn


def facts_of(data: CellRuns, cell: Cell) -> dict[str, Any]:
    accuracy, speed = data.accuracy, data.speed
    conditions = speed.manifest["identity"]["conditions"]
    both = accuracy.samples.keys() & speed.samples.keys()
    changed = sum(accuracy.samples[key]["text"] != speed.samples[key]["text"] for key in both)
    own_speed = totals.speed(speed)
    return {
        "n": accuracy.count_items(accuracy.scored),
        "answers": len(accuracy.scored),
        "seeds": len(cell.accuracy_runs),
        "speed_n": speed.count_items(speed.samples),
        "speed_answers": len(speed.samples),
        "traced_n": len(speed.traces),
        "decoder_errors": len(accuracy.failed),
        "answers_compared": len(both) if cell.accuracy_runs != cell.speed_runs else None,
        "answers_changed": changed if cell.accuracy_runs != cell.speed_runs else None,
        "flip_scope": dynamics(list(speed.traces.values())).get("flip_scope"),
        **{key: conditions[key] for key in ("protocol", "gen_length", "stop_at_eos", "dtype")},
        "source": speed.manifest["config"]["model"]["source"],
        **{key: own_speed[key] for key in ("device", "release", "batch_size", "pass_clock")},
        "device_type": conditions["device_type"],
        "outside_device": own_speed["outside_device"] if speed.is_timed else None,
        "judge": ", ".join(sorted(judges_of(accuracy))) or None,
        **stall_counts(speed),
    }


def coverage_of(data: CellRuns, cell: Cell, speeds: Pair | None) -> Coverage:
    accuracy = data.accuracy
    limit = cell.accuracy_limit or accuracy.manifest["config"]["limit"]
    listed = accuracy.asked // len(cell.accuracy_runs)
    timed = speeds.timings.keys if speeds and speeds.timings else set()
    return Coverage(
        listed,
        lists_whole_task=limit is None or listed < limit,
        paired_speed_items=data.speed.count_items(timed),
        error_share=accuracy.error_share,
        undecoded_share=data.speed.undecoded_share,
    )


def measure_cell(
    cell: Cell, grid: Grid, data: CellRuns | None, baseline: CellRuns | None
) -> Result:
    if data is None:
        return Result(cell, "failed" if cell.failure else "not run")
    manifest = data.speed.manifest
    row = Result(
        cell,
        status="failed" if cell.failure and not data.accuracy.samples else data.status,
        facts=facts_of(data, cell),
        curve=curves_with_intervals(data.speed),
        decoder=manifest["names"]["decoder"],
        display=manifest.get("display", {}),
        is_partial=data.is_partial,
    )
    add_own_values(row, data, grid)
    row.remarks = cell.remarks + remarks.about_items(data.accuracy)
    row.remarks += remarks.about_timings(data.speed)
    speeds = None
    if baseline:
        scores = Pair(data.accuracy, baseline.accuracy, cell.own_options)
        speeds = Pair(data.speed, baseline.speed, cell.own_options)
        add_relative_values(row, scores, speeds, grid)
        if data is not baseline:
            row.unlike = remarks.reasons_unlike(speeds, scores)
            row.remarks += remarks.about_likeness(row.unlike, str(cell.baseline))
            row.remarks += remarks.about_turns(speeds)
    row.coverage = coverage_of(data, cell, speeds)
    return row


def mean_row(cell: Cell, rows: list[Result]) -> Result:
    """Tasks weigh equally. A metric that one task lacks has no mean."""
    keys = {key for row in rows for key in row.values if all(key in r.values for r in rows)}
    keys.discard("mcnemar_p")
    values = {key: equal_weight_mean([row.values[key] for row in rows]) for key in keys}
    is_whole = all(row.status == "complete" for row in rows)
    status = "complete" if is_whole else "incomplete" if values else "not run"
    return Result(
        cell,
        status,
        values,
        is_timed_apart=any(row.is_timed_apart for row in rows),
        coverage=Coverage(undecoded_share=max(row.coverage.undecoded_share for row in rows)),
        tasks=rows,
        decoder=max(row.decoder for row in rows),
        display=max((row.display for row in rows), key=len),
        unlike={aspect: why for row in rows for aspect, why in row.unlike.items()},
        is_partial=any(row.is_partial for row in rows),
    )


def measure(grid: Grid, folder: Path) -> Results:
    """No more than a cell and its baseline are in memory at once."""
    cells = {cell.key: cell for cell in grid.cells}
    by_baseline = defaultdict(list)
    for cell in grid.cells:
        if cell.task != MEAN:
            by_baseline[cell.model, cell.task, cell.baseline].append(cell)
    rows = {}
    for key, compared in by_baseline.items():
        baseline = CellRuns.read(cells[key], folder) if key in cells else None
        for cell in compared:
            data = baseline if cell.key == key else CellRuns.read(cell, folder)
            rows[cell.key] = measure_cell(cell, grid, data, baseline)
    tasks = {task for _, task, _ in rows}
    for cell in (cell for cell in grid.cells if cell.task == MEAN):
        own = [rows.get((cell.model, task, cell.method)) for task in sorted(tasks)]
        rows[cell.key] = mean_row(cell, [row or Result(cell, "not run") for row in own])
    return Results(grid, folder, [rows[key] for key in cells])
