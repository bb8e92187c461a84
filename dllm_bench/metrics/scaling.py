"""Measures the runs with a full batch: each decoder over batch sizes and lengths."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from dllm_bench.hashing import digest
from dllm_bench.metrics.baselines import Baselines, decoder_changes
from dllm_bench.metrics.counts import ANSWERS
from dllm_bench.metrics.decisions import FEWEST_ITEMS
from dllm_bench.metrics.definitions import MEASURES
from dllm_bench.metrics.intervals import Estimate
from dllm_bench.metrics.likeness import (
    OTHER_MODEL,
    flat_conditions,
    has_full_batch,
    model_of,
)
from dllm_bench.metrics.measure import Source, per
from dllm_bench.metrics.paired import Pairing, Unmeasurable
from dllm_bench.metrics.run_data import RunData
from dllm_bench.metrics.summary import label_of
from dllm_bench.metrics.versions import Runs, folder_tag, grouped
from dllm_bench.store.folder import ERRORS, RunFolder
from dllm_bench.words import option_text

# In a full batch an item is charged one share of each pass, and waits for the whole of it.
LATENCY = replace(
    MEASURES["seconds_per_answer"],
    name="latency",
    heading="Latency (s)",
    formula=per(lambda sample: sample["seconds"] * sample["batch_size"], ANSWERS),
)
PEAK_MEMORY = MEASURES["peak_memory_gb"]
POINT_MEASURES = [MEASURES["throughput"], LATENCY, PEAK_MEMORY, MEASURES["accuracy"]]


class Size(NamedTuple):
    gen_length: int
    batch_size: int


@dataclass(frozen=True)
class Lead:
    """How many times as fast as a baseline a decoder is, at one size."""

    ratio: Estimate
    items: int

    @property
    def is_ahead(self) -> bool:
        return self.items >= FEWEST_ITEMS and self.ratio.low is not None and self.ratio.low > 1

    @property
    def is_behind(self) -> bool:
        return self.items >= FEWEST_ITEMS and self.ratio.high is not None and self.ratio.high < 1


@dataclass
class Point:
    runs: Runs  # one for each seed
    data: RunData
    values: dict[str, Estimate] = field(default_factory=dict)  # by the measure's name
    leads: dict[str, Lead] = field(default_factory=dict)  # by the baseline's label
    why_unlike: dict[str, str] = field(default_factory=dict)  # why it has no lead over a baseline
    error: str | None = None  # a point with an error has no values
    is_too_large: bool = False


@dataclass(frozen=True)
class Series:
    """One setting of a decoder."""

    label: str
    runs: Runs
    points: dict[Size, Point]

    @property
    def model(self) -> str:
        return model_of(self.runs[0].manifest)

    def leads_over(self, baseline: str, length: int) -> dict[int, Lead]:
        """By batch size, from the smallest."""
        return {
            size.batch_size: point.leads[baseline]
            for size, point in self.points.items()
            if size.gen_length == length and baseline in point.leads
        }


@dataclass(frozen=True)
class Scaling:
    """One model and task, with the baseline on another model if there is one."""

    model: str
    task: str
    series: list[Series]
    baselines: list[Series]

    def values_of(self, axis: str) -> list[int]:
        """`axis` is a field of Size."""
        return sorted({getattr(size, axis) for series in self.series for size in series.points})

    @property
    def points(self) -> list[Point]:
        return [point for series in self.series for point in series.points.values()]


def size_of(run: RunFolder) -> Size:
    config = run.manifest["config"]
    return Size(config["gen_length"], config["batch_size"])


def panel_key(run: RunFolder) -> str:
    return digest(run.path.parent, flat_conditions(run.manifest) | {"gen_length": None})


def series_key(run: RunFolder) -> str:
    """Without the options and routers that presets choose by the length."""
    identity = run.manifest["identity"]
    code = [identity[part] for part in ("decoder", "decoder_version", "decoder_code")]
    return digest(panel_key(run), code, decoder_changes(run))


def read_point(runs: Runs) -> Point:
    """The seeds are pooled. Of two runs of one seed, as after new routers, the later counts."""
    oldest_first = sorted(runs, key=lambda run: run.manifest["created"])
    by_seed = {run.manifest["config"]["seed"]: run for run in oldest_first}
    runs = [by_seed[seed] for seed in sorted(by_seed)]
    seeds = [RunData.read(run) for run in runs]
    point = Point(runs, RunData.pooled(seeds))
    errors = [
        error
        for run, data in zip(runs, seeds, strict=True)
        for id, error in run.read(ERRORS).items()
        if id not in data.samples and id not in data.after_gap
    ]
    if errors:
        too_large = [error for error in errors if error.get("too_large")]
        return replace(point, error=(too_large or errors)[0]["error"], is_too_large=bool(too_large))
    for measure in POINT_MEASURES:
        if measure.source in (Source.TIMINGS, Source.BATCHED_TIMINGS):
            source = Source.TIMINGS if point.data.is_timed else Source.BATCHED_TIMINGS
            measure = replace(measure, source=source)
        found = Pairing(point.data).measure_if_possible(measure)
        if found:
            point.values[measure.name] = found.contrast.estimate
    if PEAK_MEMORY.name in point.values:  # a maximum has no interval
        point.values[PEAK_MEMORY.name] = Estimate(point.values[PEAK_MEMORY.name].value)
    return point


def series_label(run: RunFolder, model: str) -> str:
    changes = decoder_changes(run).items()
    words = [label_of(run), *(option_text(key.removeprefix("decoder."), v) for key, v in changes)]
    if model_of(run.manifest) != model:
        words.append(f"on {model_of(run.manifest)}")
    return " ".join(words)


def read_series(runs: Runs, model: str) -> list[Series]:
    settings = grouped(runs, series_key)
    labels = [series_label(setting[0], model) for setting in settings]
    series = []
    for label, setting in zip(labels, settings, strict=True):
        if labels.count(label) > 1:  # two versions of one decoder's code
            label = f"{label} {folder_tag(setting[0])}"
        by_size = grouped(sorted(setting, key=size_of), size_of)
        series.append(Series(label, setting, {size_of(at[0]): read_point(at) for at in by_size}))
    return sorted(series, key=lambda each: (each.model != model, each.label))


def add_leads(series: Series, baseline: Series) -> None:
    """On one model a lead is in tokens a second. Two models' tokens differ, so there in answers."""
    measure = MEASURES["speedup" if series.model == baseline.model else "latency_ratio"]
    for size, point in series.points.items():
        other = baseline.points.get(size)
        if not other or not other.values or not point.values:
            continue
        try:
            found = Pairing(point.data, other.data, [OTHER_MODEL]).measure(measure)
        except Unmeasurable as error:
            point.why_unlike[baseline.label] = str(error)
        else:
            point.leads[baseline.label] = Lead(found.contrast.estimate, found.contrast.fewest_items)


def baselines_of(runs: Iterable[RunFolder], baselines: Baselines) -> set[RunFolder]:
    """Those on their own model, and those on `baseline_model`."""
    return {
        other for run in runs for other in (baselines.on_own_model(run), baselines.of(run)) if other
    }


def measure_scaling(runs: Runs) -> list[Scaling]:
    """One for each model and task that has runs with a full batch."""
    runs = [run for run in runs if has_full_batch(run.manifest)]
    baselines = Baselines(runs)
    panels = grouped(runs, panel_key)
    guests = [baselines_of(panel, baselines).difference(panel) for panel in panels]
    found = []
    for panel, others in zip(panels, guests, strict=True):
        if not others and set().union(*guests).issuperset(panel):
            continue  # it is shown beside the model that it is the baseline of
        names = panel[0].manifest["names"]
        all_series = read_series(panel + [run for run in runs if run in others], names["model"])
        compared = {}
        for series in (each for each in all_series if each.runs[0] in panel):
            wanted = baselines_of(series.runs, baselines).difference(series.runs)
            for baseline in (each for each in all_series if not wanted.isdisjoint(each.runs)):
                add_leads(series, baseline)
                compared[baseline.label] = baseline
        in_order = [each for each in all_series if each.label in compared]
        found.append(Scaling(names["model"], names["task"], all_series, in_order))
    return found
