"""Measures the curves of one model and task from their stored runs."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from dllm_bench.errors import StorageError
from dllm_bench.metrics.contrasts import contrast, value_on
from dllm_bench.metrics.counts import ItemCounts
from dllm_bench.metrics.decisions import FEWEST_ITEMS, MAX_ERROR_RATE
from dllm_bench.metrics.definitions import MEASURES
from dllm_bench.metrics.frontier.bends import changes_cost_of_a_pass, is_number, slow_to_fast
from dllm_bench.metrics.frontier.bootstrap import Curve, CurveScores, Rate, measure_curves
from dllm_bench.metrics.frontier.layout import CurveLayout, PanelLayout, Setting
from dllm_bench.metrics.intervals import Estimate, Values
from dllm_bench.metrics.likeness import OTHER_MODEL, Aspect, model_of, unlike_graphs, why_unlike
from dllm_bench.metrics.measure import Source
from dllm_bench.metrics.paired import common_keys, lines_of
from dllm_bench.metrics.remarks import size_text
from dllm_bench.metrics.run_data import RunData
from dllm_bench.metrics.scores import CORRECT, item_means, scores_by_key
from dllm_bench.metrics.tables.grid import ACROSS_MODELS
from dllm_bench.metrics.timing import shared_timings
from dllm_bench.store.folder import RunFolder
from dllm_bench.words import counted, option_text

Paths = tuple[str, ...]  # of one setting's runs


@dataclass(frozen=True)
class Point:
    """One setting of a decoder, on the items that the whole panel has."""

    setting: Setting
    accuracy: Estimate
    change: Estimate  # against the baseline
    tpf: float
    tps: float | None
    failures: int = 0  # the answers that the decoder failed, which are wrong and have no speed
    flops: float | None = None  # for each answer token; None if the runs lack the counts
    # Seconds an answer and their ratio, by the measure's name, if the baseline is on another model.
    across_models: dict[str, Estimate] = field(default_factory=dict)


@dataclass(frozen=True)
class CurveResult:
    layout: CurveLayout
    points: list[Point] = field(default_factory=list)  # from slow to fast
    measured: CurveScores | None = None  # None if no setting has graded items
    left_out: list[Setting] = field(default_factory=list)  # these failed, or were never graded
    notes: list[str] = field(default_factory=list)  # on failures, and on unlike settings
    is_ordered_by_flops: bool = False  # its knob makes passes cheaper, and not fewer

    @property
    def decoder(self) -> str:
        return self.layout.decoder

    @property
    def has_failures(self) -> bool:
        return any(point.failures for point in self.points)

    @property
    def is_open_ended(self) -> bool:
        """Whether even the fastest of several settings keeps the accuracy."""
        return bool(self.measured and 1 < len(self.points) == self.measured.settings_within)

    @property
    def may_lose_accuracy(self) -> bool:
        """Whether it has a matched speed, but the data leave open that no setting reaches it."""
        estimate = self.estimate("matched_tpf")
        return estimate is not None and estimate.low == 0

    def estimate(self, metric: str) -> Estimate | None:
        score = self._score(metric)
        return inverse(score) if score and metric == "matched_flops" else score

    def merit(self, metric: str) -> float:
        """It orders the curves: more is better, and one without the metric comes last."""
        score = self._score(metric)
        return score.value if score else -1

    def _score(self, metric: str) -> Estimate | None:
        score = self.measured.scores.get(metric) if self.measured else None
        return score.estimate if score else None

    def pace(self, point: Point) -> float:
        """How far along this curve one of its points lies: its TPF, or the FLOPs that it saves."""
        slowest = self.points[0].flops
        if self.is_ordered_by_flops and slowest and point.flops:
            return slowest / point.flops
        return point.tpf


def inverse(estimate: Estimate) -> Estimate:
    value, high, low = (1 / number if number else math.inf for number in estimate)
    return Estimate(value, low, high)


@dataclass(frozen=True)
class PanelResult:
    layout: PanelLayout
    folder: Path
    tolerance: float
    curves: list[CurveResult]
    baseline: Point | None = None  # None if nothing could be measured
    items: int = 0
    timed_items: int = 0
    side_by_side: bool | None = None  # None without TPS
    facts: dict[str, Any] = field(default_factory=dict)  # the conditions, weights and hardware
    keys: frozenset[str] = frozenset()  # of the answers that every run has
    timed_keys: frozenset[str] = frozenset()
    why_untimed: str = ""

    @property
    def answers(self) -> int:
        return len(self.keys)

    @property
    def size_text(self) -> str:
        return size_text(self.items, self.answers, len(self.layout.baseline_runs))

    @property
    def compares_models(self) -> bool:
        return bool(self.facts.get("baseline_source"))

    @property
    def has_flops(self) -> bool:
        return any(point.flops for curve in self.curves for point in curve.points)

    def can_rank(self, metric: str) -> bool:
        """A verdict on time rests only on items that were timed in turn."""
        if metric == "matched_tps":
            return bool(self.side_by_side) and self.timed_items >= FEWEST_ITEMS
        return self.items >= FEWEST_ITEMS


def read_setting(folder: Path, runs: list[str], items: int) -> RunData | None:
    """The seeds pooled. None if a run is missing or ungraded, or too many items have no score."""
    try:
        seeds = [RunData.read(RunFolder(folder / path), limit=items) for path in runs]
    except StorageError:
        return None
    if any(not seed.verdicts or seed.error_share > MAX_ERROR_RATE for seed in seeds):
        return None
    return RunData.pooled(seeds)


class SharedItems:
    """The answers that all the runs of a panel have, as arrays with a value for each item."""

    def __init__(self, baseline: RunData, runs: list[RunData], knobs: list[str]) -> None:
        self._baseline = baseline
        self.compares_models = len({model_of(run.manifest) for run in runs}) > 1
        self.keys = common_keys([scores_by_key(run, CORRECT) for run in runs])
        # A setting that cannot use CUDA graphs has no TPS, and costs the others nothing.
        runs = [run for run in runs if not unlike_graphs(run, baseline)]
        reasons = (why_unlike(baseline, run, Aspect.TIMES, knobs) for run in runs)
        self.why_untimed = next(filter(None, reasons), "")
        self.timings = None if self.why_untimed else shared_timings(runs, self.keys)
        timed = self.timings.runs if self.timings else runs
        self._timed = dict(zip(map(id, runs), timed, strict=True))
        self.timed_keys = self.timings.keys if self.timings else set()
        self.devices = {run.setup_of(line).device for run in timed for line in run.samples.values()}

    def is_timed(self, run: RunData) -> bool:
        return self.timings is not None and id(run) in self._timed

    def count(self, keys: Collection[str]) -> int:
        return self._baseline.count_items(keys)

    def _means(self, values: dict[str, float]) -> Values:
        """An answer with no value, as one that failed has no cost, adds nothing."""
        return item_means(self._baseline, {key: values.get(key, 0) for key in self.keys})

    def right(self, run: RunData) -> Values:
        return self._means(scores_by_key(run, CORRECT))

    def rate(self, runs: list[RunData], cost: str) -> Rate:
        if cost == "seconds":
            runs = [self._timed[id(run)] for run in runs]

        def counts(name: str) -> Values:
            by_key = ({key: line[name] for key, line in run.samples.items()} for run in runs)
            return np.array([self._means(values) for values in by_key])

        return Rate(counts("answer_tokens"), counts(cost))

    def passes(self, run: RunData) -> list[int]:
        return [run.samples[key]["passes"] for key in self.keys if key in run.samples]

    def has_flops(self, runs: list[RunData]) -> bool:
        samples = (run.samples[key] for run in runs for key in self.keys if key in run.samples)
        return all("flops" in sample for sample in samples)

    def per_pass(self, runs: list[RunData], count: str) -> Values:
        totals = self.rate(runs, count).cost.sum(axis=1)
        return totals / self.rate(runs, "passes").cost.sum(axis=1)

    def point(self, setting: Setting, run: RunData) -> Point:
        def counts(side: RunData) -> ItemCounts:
            scores = lines_of(side, Source.SCORES, CORRECT)
            return ItemCounts([scores[key] for key in self.keys])

        def speed(side: RunData, measure: str) -> float | None:
            lines = [side.samples[key] for key in self.keys if key in side.samples]
            return value_on(lines, MEASURES[measure])

        accuracy = contrast(MEASURES["accuracy"], counts(run))
        change = contrast(MEASURES["accuracy"], counts(run), counts(self._baseline))
        assert accuracy and change
        return Point(
            setting,
            accuracy.estimate,
            change.estimate,
            tpf=speed(run, "tpf") or 0.0,
            tps=speed(self._timed[id(run)], "tps") if self.is_timed(run) else None,
            failures=sum(key in run.failed for key in self.keys),
            flops=speed(run, "flops_per_token") if self.has_flops([run]) else None,
            across_models=self._across_models(run),
        )

    def _across_models(self, run: RunData) -> dict[str, Estimate]:
        if not (self.is_timed(run) and self.compares_models):
            return {}
        ours, theirs = (self._timed[id(side)].samples for side in (run, self._baseline))
        keys = common_keys([ours, theirs])
        if not keys:
            return {}
        own, baseline = (ItemCounts([lines[key] for key in keys]) for lines in (ours, theirs))
        found = {name: contrast(MEASURES[name], own, baseline=baseline) for name in ACROSS_MODELS}
        return {name: value.estimate for name, value in found.items() if value}

    def curve(self, name: str, runs: list[RunData]) -> Curve:
        return Curve(
            name,
            np.array([self.right(run) for run in runs]),
            self.rate(runs, "passes"),
            self.rate(runs, "seconds") if all(map(self.is_timed, runs)) else None,
            next((index for index, run in enumerate(runs) if run is self._baseline), None),
            per_flop=self.rate(runs, "flops") if self.has_flops(runs) else None,
        )


def facts_of(baseline: RunData, runs: Collection[RunData], shared: SharedItems) -> dict[str, Any]:
    """They are those of the curves' model, which need not be the baseline's."""
    others = (run for run in runs if model_of(run.manifest) != model_of(baseline.manifest))
    manifest = next(others, baseline).manifest
    conditions = manifest["identity"]["conditions"]
    baseline_source = baseline.manifest["config"]["model"]["source"]
    return {
        **{key: conditions[key] for key in ("protocol", "gen_length", "stop_at_eos", "dtype")},
        "source": manifest["config"]["model"]["source"],
        "baseline_source": baseline_source if shared.compares_models else None,
        "device": " + ".join(sorted(shared.devices)),
    }


def graph_notes(curve: CurveLayout, runs: dict[Paths, RunData], baseline: RunData) -> list[str]:
    settings = (runs.get(tuple(setting.runs)) for setting in curve.settings)
    reasons = (unlike_graphs(run, baseline) for run in settings if run)
    return list(dict.fromkeys(filter(None, reasons)))


def curve_notes(curve: CurveLayout, points: list[Point], unlike: dict[Paths, str]) -> list[str]:
    def name(setting: Setting) -> str:
        is_default = setting.value is None or curve.knob is None
        return "its default" if is_default else option_text(str(curve.knob), setting.value)

    notes = []
    for reason in dict.fromkeys(unlike.values()):
        names = [name(s) for s in curve.settings if unlike.get(tuple(s.runs)) == reason]
        if names:
            notes.append(f"Not compared with the baseline: {', '.join(names)}. {reason}")
    failing = [f"{counted(p.failures, 'item')} at {name(p.setting)}" for p in points if p.failures]
    if failing:
        notes.append(
            f"It failed on {', '.join(failing)}. Those count as wrong, and its speeds (§) are "
            "from the other items alone, which may flatter it."
        )
    return notes


def read_settings(layout: PanelLayout, folder: Path) -> dict[Paths, RunData]:
    """Those that can be read, by the paths of their runs. The baseline is among them."""
    all_paths = [layout.baseline_runs]
    all_paths += [setting.runs for curve in layout.curves for setting in curve.settings]
    runs = {}
    for paths in dict.fromkeys(map(tuple, all_paths)):
        run = read_setting(folder, list(paths), layout.items)
        if run:
            runs[paths] = run
    return runs


def settings_in_order(
    curve: CurveLayout, runs: dict[Paths, RunData], shared: SharedItems
) -> tuple[list[tuple[Setting, RunData]], bool]:
    """The curve's settings among `runs`, from slow to fast, and whether FLOPs gave that order."""
    settings = [setting for setting in curve.settings if tuple(setting.runs) in runs]
    found = [(setting, runs[tuple(setting.runs)]) for setting in settings]
    values = [setting.value if is_number(setting.value) else None for setting in settings]
    data = [run for _, run in found]
    costs = [float(np.mean(shared.passes(run))) for run in data]
    is_by_flops = False
    if data and shared.has_flops(data):
        flops = shared.per_pass(data, "flops")
        is_by_flops = changes_cost_of_a_pass(shared.per_pass(data, "committed_tokens"), flops)
        costs = flops.tolist() if is_by_flops else costs
    return [found[index] for index in slow_to_fast(values, costs)], is_by_flops


def measure_panel(layout: PanelLayout, folder: Path, tolerance: float) -> PanelResult:
    runs = read_settings(layout, folder)
    unmeasured = PanelResult(layout, folder, tolerance, list(map(CurveResult, layout.curves)))
    baseline = runs.get(tuple(layout.baseline_runs))
    if not baseline:
        return unmeasured
    knobs = [OTHER_MODEL, *(f"decoder.{curve.knob}" for curve in layout.curves)]
    unlike = {}
    for paths, run in runs.items():
        reason = why_unlike(run, baseline, Aspect.SCORES, knobs)
        if reason:
            unlike[paths] = reason
    runs = {paths: run for paths, run in runs.items() if paths not in unlike}
    shared = SharedItems(baseline, list(runs.values()), knobs) if runs else None
    if not shared or not shared.passes(baseline):
        results = [
            CurveResult(curve, notes=curve_notes(curve, [], unlike)) for curve in layout.curves
        ]
        return replace(unmeasured, curves=results)
    runs = {paths: run for paths, run in runs.items() if shared.passes(run)}

    curves = []
    points = {}
    is_by_flops = {}
    for curve in layout.curves:
        found, is_by_flops[curve.decoder] = settings_in_order(curve, runs, shared)
        points[curve.decoder] = [shared.point(setting, run) for setting, run in found]
        if found:
            curves.append(shared.curve(curve.decoder, [run for _, run in found]))
    scores = measure_curves(curves, shared.right(baseline), tolerance) if curves else []
    measured = dict(zip((curve.name for curve in curves), scores, strict=True))
    results = [
        CurveResult(
            curve,
            points[curve.decoder],
            measured.get(curve.decoder),
            [setting for setting in curve.settings if tuple(setting.runs) not in runs | unlike],
            curve_notes(curve, points[curve.decoder], unlike) + graph_notes(curve, runs, baseline),
            is_by_flops[curve.decoder],
        )
        for curve in layout.curves
    ]
    return replace(
        unmeasured,
        curves=results,
        baseline=shared.point(Setting(runs=layout.baseline_runs), baseline),
        items=shared.count(shared.keys),
        timed_items=shared.count(shared.timed_keys),
        side_by_side=shared.timings.is_in_turn if shared.timings else None,
        facts=facts_of(baseline, runs.values(), shared),
        keys=frozenset(shared.keys),
        timed_keys=frozenset(shared.timed_keys),
        why_untimed=shared.why_untimed,
    )
