"""What a measure's entry holds, and the formulas that most entries use."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from dllm_bench.metrics.counts import Count, Counts
from dllm_bench.metrics.intervals import Values
from dllm_bench.metrics.likeness import Aspect

Formula = Callable[[Counts, Counts], Values]  # from the summed counts of a run and of its baseline


class Source(Enum):
    """The stored lines that a measure is counted from."""

    SCORES = auto()  # a line's one count is `score`
    VERDICTS = auto()
    SAMPLES = auto()
    TOKENS = auto()  # of the samples; a line's `score` is 1 if its tokens are the baseline's
    TIMINGS = auto()  # of items that were decoded one at a time; these add `pass_seconds`
    BATCHED_TIMINGS = auto()
    TRACES = auto()

    @property
    def aspect(self) -> Aspect:
        """What two runs must have in common to be compared on these lines."""
        if self in (Source.SCORES, Source.VERDICTS):
            return Aspect.SCORES
        if self in (Source.TIMINGS, Source.BATCHED_TIMINGS):
            return Aspect.TIMES
        return Aspect.COUNTS


@dataclass(frozen=True)
class Scale:
    """How two values of a measure are compared, and how far one unusual item may move it."""

    is_ratio: bool = False  # two values are compared by their ratio, and not by their difference
    # For a ratio, this is on the scale of its logarithm. None means as far as the value is from 0.
    swing: float | None = None
    lowest: float = -math.inf
    highest: float = math.inf


@dataclass(frozen=True)
class Measure:
    name: str  # in a paper's file and in a table's CSV file
    heading: str
    meaning: str
    source: Source
    formula: Formula
    scale: Scale
    number_format: str = "z.2f"
    higher_is_better: bool = False  # if so, tables set the highest value in bold
    needs_baseline: bool = False
    needs_overlap: bool = False  # the run must overlap blocks that its baseline decodes one by one
    needs_one_model: bool = False  # it compares tokens or passes, which two models do not share
    is_proportion: bool = False  # the percent of answers whose `score` is 1; see `contrast`
    prints_interval: bool = True  # the CSV files and the figures always have it
    summary_name: str | None = None  # if summary.csv has a total under the measure's own name
    # The measures that take this one's place on a judged task, and where time is counted as in OBA.
    if_judged: str | None = None
    if_denoising_only: str | None = None

    @property
    def aspect(self) -> Aspect:
        return self.source.aspect

    @property
    def is_ratio_of_times(self) -> bool:
        return self.needs_baseline and self.source is Source.TIMINGS

    @property
    def column(self) -> str:
        """Its name in summary.csv, and so in W&B and as a search's objective."""
        return self.summary_name or self.name

    @property
    def words(self) -> str:
        """The heading as it is written inside a sentence."""
        is_acronym = self.heading[:2].isupper()
        return self.heading if is_acronym else self.heading[0].lower() + self.heading[1:]


def per(top: Count, bottom: Count) -> Formula:
    return lambda run, baseline: run[top] / run[bottom]


def percent(part: Count, whole: Count) -> Formula:
    return lambda run, baseline: 100 * run[part] / run[whole]


def over_baseline(formula: Formula) -> Formula:
    return lambda run, baseline: formula(run, baseline) / formula(baseline, baseline)


def minus_baseline(formula: Formula) -> Formula:
    return lambda run, baseline: formula(run, baseline) - formula(baseline, baseline)
