"""The score of each answer, from a run's verdicts and its decoder's failures."""

from collections import defaultdict
from statistics import fmean

import numpy as np

from dllm_bench.graders.story import CRITERIA
from dllm_bench.metrics.intervals import Values
from dllm_bench.metrics.likeness import unlike_grading
from dllm_bench.metrics.run_data import RunData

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


def further_scores(run: RunData) -> dict[str, float]:
    return {name: fmean(scores.values()) for name, scores in further_scores_by_key(run).items()}


def item_means(run: RunData, values: dict[str, float]) -> Values:
    """Each item's mean over its seeds, in the order of the items' ids."""
    by_item = defaultdict(list)
    for key, value in values.items():
        by_item[run.item_of(key)].append(value)
    return np.array([fmean(by_item[id]) for id in sorted(by_item)])
