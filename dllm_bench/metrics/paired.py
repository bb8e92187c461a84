"""The one place where runs are paired: it measures them on the answers that they all have."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any

from dllm_bench.metrics.contrasts import Contrast, contrast
from dllm_bench.metrics.counts import ANSWERS, ItemCounts, MissingCount
from dllm_bench.metrics.intervals import mcnemar
from dllm_bench.metrics.likeness import OTHER_MODEL, Aspect, model_of, why_unlike
from dllm_bench.metrics.measure import Measure, Source
from dllm_bench.metrics.promotion import can_fit_alpha
from dllm_bench.metrics.run_data import RunData
from dllm_bench.metrics.scores import CORRECT, JUDGED, scores_by_key
from dllm_bench.metrics.timing import CLOCK_NAMES, SharedTimings, pass_clock, shared_timings
from dllm_bench.store.jsonl import Line


class Gap(Enum):
    """Why a measure has no value. Each continues the words "Undecided because"."""

    NO_BASELINE = "the {measure} needs a baseline, and the table has none"
    UNLIKE = "the methods are not comparable. {detail}"
    NOT_GRADED = "no item has been graded for all the methods that are compared"
    NOT_DECODED = "no item has been decoded for all the methods that are compared"
    NOT_TIMED = "no item has been timed for all the methods that are compared"
    NOT_BATCHED = "the {measure} is measured only on batched runs"
    NOT_TRACED = "no item has been traced for all the methods that are compared"
    NO_OVERLAP = "α is fitted only to a method that overlaps the baseline's blocks"
    TWO_MODELS = "the {measure} compares tokens or passes, which two models do not share"
    NO_TOKENS = "no item has stored tokens for all the methods that are compared"
    NOT_STORED = "the {measure} needs `{detail}`, which these runs did not store"
    UNDEFINED = "the {measure} is not defined on these items"


WITHOUT_ANSWERS = {
    Source.SCORES: Gap.NOT_GRADED,
    Source.VERDICTS: Gap.NOT_GRADED,
    Source.SAMPLES: Gap.NOT_DECODED,
    Source.TOKENS: Gap.NO_TOKENS,
    Source.TIMINGS: Gap.NOT_TIMED,
    Source.BATCHED_TIMINGS: Gap.NOT_BATCHED,
    Source.TRACES: Gap.NOT_TRACED,
}


class Unmeasurable(Exception):
    def __init__(self, gap: Gap, measure: Measure, detail: str = "") -> None:
        super().__init__(gap.value.format(measure=measure.words, detail=detail.removesuffix(".")))
        self.gap = gap


@dataclass(frozen=True)
class SharedAnswers:
    """The answers that some runs all have, in one source."""

    keys: frozenset[str]
    counts: list[ItemCounts]  # one for each run
    is_timed_apart: bool = False
    devices: frozenset[str] = frozenset()  # on which they were timed
    why_unlike: str | None = None  # if there is a reason, there are no answers


@dataclass(frozen=True)
class Measurement:
    contrast: Contrast
    keys: frozenset[str]  # of the answers that it was computed from
    is_timed_apart: bool  # the machine's speed drifts, so such a number gets no verdict
    devices: frozenset[str]  # empty unless it is a measure of time


def common_keys(lines: Sequence[Collection[str]]) -> list[str]:
    return sorted(set.intersection(*map(set, lines)))


def lines_of(run: RunData, source: Source, score: str) -> dict[str, Line]:
    """By the answer's key. Each line has its item's `id`."""
    if source is Source.SCORES:
        scores = scores_by_key(run, score)
        return {key: {"id": run.item_of(key), "score": value} for key, value in scores.items()}
    if source is Source.TIMINGS:
        return run.timings if run.is_timed else {}
    if source is Source.BATCHED_TIMINGS:
        return {} if run.is_timed else run.timings
    if source is Source.VERDICTS:
        return run.verdicts
    return run.traces if source is Source.TRACES else run.samples


def agreement_lines(run: RunData, baseline: RunData) -> dict[str, Line]:
    """Whether each answer has the baseline's tokens. One that the decoder failed does not."""
    lines = {}
    for key, sample in baseline.samples.items():
        theirs = sample.get("answer_hash")  # an imported answer has no tokens
        ours = run.samples.get(key, {}).get("answer_hash")
        if theirs and (ours or key in run.failed):
            lines[key] = {"id": sample["id"], "score": ours == theirs}
    return lines


def with_pass_seconds(timings: list[dict[str, Line]]) -> list[dict[str, Line]]:
    """All the runs get the time of their passes from the same clock."""
    clock = pass_clock(line for lines in timings for line in lines.values())
    return [
        {key: line | {"pass_seconds": line[clock]} for key, line in lines.items()}
        for lines in timings
    ]


def shared_answers(
    runs: Sequence[RunData], source: Source, score: str, ignoring: Collection[str] = ()
) -> SharedAnswers:
    """`ignoring` holds the options that are meant to differ between the runs."""
    for other in runs[1:]:
        reason = why_unlike(runs[0], other, source.aspect, ignoring)
        if reason:
            return SharedAnswers(frozenset(), [], why_unlike=reason)
    if source is Source.TOKENS:
        lines = [agreement_lines(run, baseline=runs[-1]) for run in runs]
    else:
        lines = [lines_of(run, source, score) for run in runs]
    is_timed_apart = False
    if source is Source.TIMINGS and len(runs) > 1:
        timings = shared_timings(runs, common_keys([run.samples for run in runs]))
        lines = [run.samples for run in timings.runs] if timings else [{} for _ in runs]
        is_timed_apart = timings is not None and not timings.is_in_turn
    devices: set[str] = set()
    if source is Source.TIMINGS:
        lines = with_pass_seconds(lines)
        devices = {runs[0].setup_of(line).device for line in lines[0].values()}
    keys = common_keys(lines)
    counts = [ItemCounts([by_key[key] for key in keys]) for by_key in lines]
    return SharedAnswers(frozenset(keys), counts, is_timed_apart, frozenset(devices))


class Pairing:
    """A run with its baseline. A claim may set it `against` a third run."""

    def __init__(
        self,
        run: RunData,
        baseline: RunData | None = None,
        ignoring: Collection[str] = (),
        against: RunData | None = None,
    ) -> None:
        self.run = run
        self.baseline = baseline
        self._against = against
        self._ignoring = ignoring
        self._shared: dict[tuple[Source, bool, str], SharedAnswers] = {}

    @property
    def is_baseline(self) -> bool:
        return self.run is self.baseline

    def why_unlike(self, aspect: Aspect) -> str | None:
        """Why the run cannot be compared with its baseline, if it has one."""
        if not self.baseline:
            return None
        return why_unlike(self.run, self.baseline, aspect, self._ignoring)

    @cached_property
    def keys(self) -> frozenset[str]:
        """The keys of the answers that both the run and its baseline have."""
        if not self.baseline:
            return frozenset()
        return self._answers(Source.SAMPLES, True, CORRECT).keys

    @cached_property
    def timings(self) -> SharedTimings | None:
        """The timings by which the run is compared with its baseline."""
        if not self.baseline or self.why_unlike(Aspect.TIMES):
            return None
        return shared_timings([self.run, self.baseline], sorted(self.keys))

    def runs_for(self, needs_baseline: bool) -> list[RunData]:
        """The run comes first, and the baseline last."""
        runs = [self.run, self._against, self.baseline if needs_baseline else None]
        return [run for run in runs if run]

    def measure(self, measure: Measure, score: str = CORRECT) -> Measurement:
        """It raises Unmeasurable, with the reason, if the runs give this measure no value."""
        if measure.needs_baseline and not self.baseline:
            raise Unmeasurable(Gap.NO_BASELINE, measure)
        if measure.needs_one_model and self._has_two_models:
            raise Unmeasurable(Gap.TWO_MODELS, measure)
        answers = self._answers(measure.source, measure.needs_baseline, score)
        if answers.why_unlike:
            raise Unmeasurable(Gap.UNLIKE, measure, answers.why_unlike)
        if not answers.keys:
            raise Unmeasurable(WITHOUT_ANSWERS[measure.source], measure)
        if measure.needs_overlap and not self._overlaps_blocks:
            raise Unmeasurable(Gap.NO_OVERLAP, measure)
        against = answers.counts[1] if self._against else None
        baseline = answers.counts[-1] if measure.needs_baseline else None
        try:
            found = contrast(measure, answers.counts[0], against, baseline)
        except MissingCount as error:
            raise Unmeasurable(Gap.NOT_STORED, measure, str(error)) from None
        if not found:
            raise Unmeasurable(Gap.UNDEFINED, measure)
        if measure.needs_baseline and self.is_baseline and not self._against:
            found = found.without_interval()  # its ratios are 1 by definition
        return Measurement(found, answers.keys, answers.is_timed_apart, answers.devices)

    def measure_if_possible(self, measure: Measure, score: str = CORRECT) -> Measurement | None:
        is_own_change = measure.source is Source.SCORES and measure.needs_baseline
        if is_own_change and self.is_baseline:
            return None
        try:
            return self.measure(measure, score)
        except Unmeasurable:
            return None

    def mcnemar_p(self, score: str = CORRECT) -> float | None:
        """The test of the run's right and wrong answers against its baseline's."""
        if not self.baseline or self.is_baseline or score in JUDGED:
            return None
        answers = self._answers(Source.SCORES, True, score)
        if not answers.keys:
            return None
        run, baseline = answers.counts
        return mcnemar((run["score"] - baseline["score"]) / run[ANSWERS])

    @property
    def _has_two_models(self) -> bool:
        runs = self.runs_for(needs_baseline=True)
        return OTHER_MODEL in self._ignoring and len({model_of(run.manifest) for run in runs}) > 1

    @cached_property
    def _overlaps_blocks(self) -> bool:
        *methods, baseline = self.runs_for(needs_baseline=True)
        return all(can_fit_alpha(run, baseline) for run in methods)

    def _answers(self, source: Source, needs_baseline: bool, score: str) -> SharedAnswers:
        key = (source, needs_baseline, score)
        if key not in self._shared:
            runs = self.runs_for(needs_baseline)
            self._shared[key] = shared_answers(runs, source, score, self._ignoring)
        return self._shared[key]


def timing_facts(pairing: Pairing) -> dict[str, Any]:
    """How the run and its baseline were timed."""
    if not pairing.timings:
        return {}
    lines = (line for run in pairing.timings.runs for line in run.samples.values())
    return {
        "side_by_side": pairing.timings.is_in_turn,
        "paired_timed_n": len(pairing.timings.keys),
        "r_clock": CLOCK_NAMES[pass_clock(lines)],
    }
