"""Sorts the cells of all of a folder's tables into benchmarks, on which methods may be compared."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

from dllm_bench.hashing import digest
from dllm_bench.metrics.contrasts import Contrast
from dllm_bench.metrics.decisions import MAX_ERROR_RATE
from dllm_bench.metrics.definitions import MEASURES
from dllm_bench.metrics.likeness import OTHER_MODEL, Aspect, model_of, why_unlike
from dllm_bench.metrics.paired import Pairing
from dllm_bench.metrics.scores import CORRECT, JUDGED
from dllm_bench.metrics.tables.grid import Cell
from dllm_bench.metrics.tables.results import OWN_ACCURACY, CellRuns, Result, Results
from dllm_bench.metrics.versions import decoder_key
from dllm_bench.store.folder import RunFolder
from dllm_bench.words import option_text


class Method(NamedTuple):
    """A model and a decoder, whatever the task. Presets may give it other options on each task."""

    model: str
    decoder: str
    options: str  # those that the user or a paper's file set
    version: str  # a hash of the weights and the decoder's code

    @classmethod
    def of(cls, manifest: dict[str, Any]) -> "Method":
        identity = manifest["identity"]
        options = [
            option_text(key.removeprefix("decoder."), value)
            for key, value in sorted(manifest["changed"].items())
            if key.startswith("decoder.")
        ]
        weights = identity["conditions"]["model_revision"]
        version = digest(weights, identity["decoder_version"], identity["decoder_code"])
        names = manifest["names"]
        return cls(names["model"], names["decoder"], " ".join(options), version[:6])


@dataclass(frozen=True, eq=False)
class Entry:
    """One measured cell of a table."""

    row: Result
    folder: Path
    run: RunFolder  # that of its first seed
    baseline: str  # what its ratios of time are taken against

    @property
    def manifest(self) -> dict[str, Any]:
        return self.run.manifest

    @property
    def method(self) -> Method:
        return Method.of(self.manifest)

    @property
    def runs(self) -> frozenset[Path]:
        return frozenset(self.folder / run for run in self.row.cell.accuracy_runs)

    def name_in_row(self, measure: str) -> str:
        """A paper's cell may have its accuracy from the paper's grader. Only ours is used here."""
        is_papers = measure == "accuracy" and self.row.cell.score != CORRECT
        return OWN_ACCURACY if is_papers else measure

    def contrast(self, measure: str) -> Contrast | None:
        return self.row.contrasts.get(self.name_in_row(measure))

    @property
    def why_unusable(self) -> str | None:
        if self.row.cell.score in JUDGED:
            return "a judge scores it, so it has no accuracy"
        if not self.contrast("accuracy"):
            return "it has no graded answers"
        if self.row.coverage.error_share > MAX_ERROR_RATE:
            return "more than a tenth of its items ended in an error"
        return None


@dataclass(eq=False)
class Benchmark:
    """A task under one set of conditions."""

    task: str
    name: str  # the task's, with a number if the folder has it under several conditions
    difference: str  # how it differs from the task's first benchmark
    entries: dict[Method, list[Entry]] = field(default_factory=dict)
    # The first method's accuracy minus the second's, on the items that both have.
    leads: dict[tuple[Method, Method], Contrast] = field(default_factory=dict)

    def best_entry(self, method: Method, measure: str) -> Entry | None:
        """Of a method's runs, as on two machines: one timed in turn, the largest, the newest.

        If its file or its routers were edited between them, only the newest version counts.
        """

        def preference(entry: Entry) -> tuple[bool, int, str]:
            is_apart = MEASURES[measure].is_ratio_of_times and entry.row.is_timed_apart
            answers = len(entry.row.keys[entry.name_in_row(measure)])
            return not is_apart, answers, entry.manifest["created"]

        newest = max(self.entries[method], key=lambda entry: entry.manifest["created"])
        version = decoder_key(newest.run)
        current = [entry for entry in self.entries[method] if decoder_key(entry.run) == version]
        measured = [entry for entry in current if entry.contrast(measure)]
        return max(measured, key=preference, default=None)


def baseline_name(table: Results, cell: Cell) -> str:
    baseline = table.cells.get((cell.model, cell.task, cell.baseline))
    if not baseline:
        return ""
    method = Method.of(RunFolder(table.folder / baseline.speed_runs[0]).manifest)
    words = [method.decoder, method.options]
    if OTHER_MODEL in cell.own_options:
        words.append(f"on {method.model}")
    if table.grid.denoising_only:
        words.append("(denoising time)")
    return " ".join(filter(None, words))


def entries_of(tables: Iterable[Results]) -> list[Entry]:
    """The cells whose runs have begun."""
    entries = []
    for table in tables:
        for row in table.rows:
            if row.facts:
                run = RunFolder(table.folder / row.cell.accuracy_runs[0])
                baseline = baseline_name(table, row.cell) if "latency_ratio" in row.values else ""
                entries.append(Entry(row, table.folder, run, baseline))
    return entries


def meant_to_differ(first: Entry, second: Entry) -> list[str]:
    return [OTHER_MODEL, *first.row.cell.own_options, *second.row.cell.own_options]


class TaskEntries:
    """The entries of one task, with their runs in memory."""

    def __init__(self, task: str, entries: list[Entry]) -> None:
        self._task = task
        read = {entry: CellRuns.read(entry.row.cell, entry.folder) for entry in entries}
        self._runs = {entry: runs for entry, runs in read.items() if runs}

    def benchmarks(self) -> list[Benchmark]:
        groups: list[list[Entry]] = []
        for entry in self._runs:
            alike = next((group for group in groups if not self._why_unlike(entry, group)), None)
            if alike is None:
                groups.append([entry])
            else:
                alike.append(entry)
        groups.sort(key=lambda group: (-len(group), group[0].row.facts["gen_length"] or 0))
        benchmarks = []
        for number, group in enumerate(groups, 1):
            name = self._task if len(groups) == 1 else f"{self._task} (setting {number})"
            difference = self._why_unlike(group[0], groups[0]) if number > 1 else None
            benchmarks.append(self._filled(Benchmark(self._task, name, difference or ""), group))
        return benchmarks

    def _why_unlike(self, entry: Entry, group: list[Entry]) -> str | None:
        """Runs of another model, or imported ones, need less in common, so each kind is asked."""
        ours = self._runs[entry]
        kinds = {(model_of(each.manifest), "imported" in each.manifest): each for each in group}
        for other in kinds.values():
            theirs = self._runs[other]
            ignoring = meant_to_differ(entry, other)
            reason = why_unlike(ours.accuracy, theirs.accuracy, Aspect.SCORES, ignoring)
            reason = reason or why_unlike(ours.speed, theirs.speed, Aspect.COUNTS, ignoring)
            if reason:
                return reason
        return None

    def _filled(self, benchmark: Benchmark, group: list[Entry]) -> Benchmark:
        for entry in group:
            benchmark.entries.setdefault(entry.method, []).append(entry)
        scored = {method: benchmark.best_entry(method, "accuracy") for method in benchmark.entries}
        for pair in combinations(sorted(scored), 2):
            first, second = (scored[method] for method in pair)
            assert first and second
            pairing = Pairing(
                self._runs[first].accuracy,
                ignoring=meant_to_differ(first, second),
                against=self._runs[second].accuracy,
            )
            lead = pairing.measure_if_possible(MEASURES["accuracy"])
            if lead:
                benchmark.leads[pair] = lead.contrast
        return benchmark


def find_benchmarks(entries: Iterable[Entry]) -> list[Benchmark]:
    """Only one task's runs are in memory at once. With a single task, there are none."""
    by_task = defaultdict(list)
    for entry in entries:
        by_task[entry.row.data_set].append(entry)
    if len(by_task) < 2:
        return []
    return [
        benchmark
        for task in sorted(by_task)
        for benchmark in TaskEntries(task, by_task[task]).benchmarks()
    ]
