"""A run's own figures, with their uncertainty."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from dllm_bench.graders.story import CRITERIA
from dllm_bench.metrics import intervals
from dllm_bench.metrics.intervals import Estimate, Values
from dllm_bench.metrics.likeness import unlike_grading
from dllm_bench.metrics.run_data import RunData
from dllm_bench.metrics.totals import mean
from dllm_bench.store.jsonl import Line

CORRECT = "correct"  # the score that is our grader's verdict; others are in a verdict's `scores`
JUDGED = CRITERIA  # the judge's scores, from 1 to 5; all other scores are right or wrong


def failures_at_lowest(run: RunData, score: str) -> dict[str, float]:
    lowest = 1.0 if score in JUDGED else 0.0
    return {key: lowest for key in run.scored if key in run.failed}


def scores_by_key(run: RunData, score: str) -> dict[str, float]:
    """Each answer's score: from 0 to 1, or from 1 to 5 if a judge gave it.

    An item that the decoder failed gets the lowest score. Two graders' scores are never mixed.
    """
    if unlike_grading(run):
        return {}
    scale = 1 if score == CORRECT or score in JUDGED else 100
    scores = {}
    for key, verdict in run.verdicts.items():
        value = verdict[CORRECT] if score == CORRECT else verdict["scores"].get(score)
        if value is not None:
            scores[key] = value / scale
    if run.verdicts and not scores:
        return {}  # the grader does not give this score
    return scores | failures_at_lowest(run, score)


def further_scores_by_key(run: RunData) -> dict[str, dict[str, float]]:
    """By name, each further score that the grader gave, on the grader's own scale."""
    if unlike_grading(run):
        return {}
    scores: dict[str, dict[str, float]] = defaultdict(dict)
    for key, verdict in run.verdicts.items():
        for name, value in verdict["scores"].items():
            scores[name][key] = value
    return {name: given | failures_at_lowest(run, name) for name, given in sorted(scores.items())}


def further_scores(run: RunData) -> dict[str, float | None]:
    return {name: mean(scores.values()) for name, scores in further_scores_by_key(run).items()}


def by_item(run: RunData, values: Iterable[tuple[str, Any]]) -> list[list[Any]]:
    """Each item's values under all seeds. Sorted, so that a bootstrap ignores finishing order."""
    items = defaultdict(list)
    for key, value in values:
        items[run.item_of(key)].append(value)
    return [items[id] for id in sorted(items)]


def item_means(run: RunData, values: dict[str, float]) -> Values:
    return np.array([sum(seeds) / len(seeds) for seeds in by_item(run, values.items())])


def score_estimate(run: RunData, score: str = CORRECT) -> Estimate | None:
    if not (values := scores_by_key(run, score)):
        return None
    if score in JUDGED:
        return intervals.mean_of(item_means(run, values))
    return intervals.proportion(item_means(run, values), len(values)).times(100)


def item_sums(run: RunData, rows: Mapping[str, Any]) -> Values:
    """A row for each item, in which the rows of its seeds are added up."""
    return np.array([np.sum(seeds, axis=0) for seeds in by_item(run, rows.items())])


def rate_estimate(
    run: RunData, lines: Mapping[str, Line], top: str, bottom: str
) -> Estimate | None:
    """Σtop / Σbottom over some of the run's samples, timings or traces."""
    rows = {key: [line[top], line[bottom], 1, 1] for key, line in lines.items()}
    return intervals.rate_ratio(item_sums(run, rows))


def interval_columns(name: str, estimate: Estimate | None) -> dict[str, float | None]:
    """An estimate as the columns NAME, NAME_low and NAME_high."""
    names = (name, f"{name}_low", f"{name}_high")
    return dict(zip(names, estimate or (None, None, None), strict=True))
