"""Grades with an lm-eval task's own filters and metrics, or by the letter of a choice."""

import re
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

from dllm_bench.errors import GradingError
from dllm_bench.graders.base import Grader, Row, Verdict
from dllm_bench.graders.choice import ChoiceGrader

NO_MATCH = "[invalid]"
RIGHT_OR_WRONG = re.compile(r"acc|match|^em$")  # unlike F1 or ROUGE, which give no accuracy
PREFERRED_FILTER = "flexible-extract"


def cut_at(text: str, stops: str | list[str] | None) -> str:
    """Cut `text` at the first stop string, as lm-eval's models do with a task's `until`."""
    if isinstance(stops, str):
        stops = [stops]
    for stop in filter(None, stops or []):
        text = text.partition(stop)[0]
    return text


def filtered_responses(task: Any, doc: dict[str, Any], response: str) -> dict[str, Any]:
    """What each of the task's filters makes of a response."""
    from lm_eval.api.instance import Instance

    instance = Instance("generate_until", doc, arguments=("", {}), idx=0)
    instance.resps = [cut_at(response, task.config.generation_kwargs.get("until"))]
    for ensemble in task._filters:
        ensemble.apply([instance])
    return instance.filtered_resps


def averaged_metrics(task: Any) -> list[str]:
    """The metrics that are a mean over items; others, like BLEU, have no value for one item."""
    return [name for name, how in task.aggregation().items() if how.__name__ in ("mean", "nanmean")]


class LmEvalGrader(Grader):
    name = "lm_eval"
    version = 3

    def __init__(self, task_named: Callable[[str], Any], metric: str | None, filter: str | None):
        self._task_named = task_named
        self._metric = metric
        self._filter = filter

    def grade(self, row: Row, response: str) -> Verdict:
        if "options" in row:
            return ChoiceGrader().grade(row, response)
        task = self._task_named(row["task"])
        answers = filtered_responses(task, row["doc"], response)
        averaged = averaged_metrics(task)
        values = {
            (metric, filter): float(value)
            for filter, answer in answers.items()
            for metric, value in task.process_results(row["doc"], [answer]).items()
            if metric in averaged and isinstance(value, Real | np.bool_)
        }
        metric = self._metric or averaged[0]
        usual_filter = PREFERRED_FILTER if PREFERRED_FILTER in answers else next(iter(answers))
        filter = self._filter or usual_filter
        if (metric, filter) not in values:
            raise GradingError(f"{row['task']} gave no {metric} under the filter {filter}.")
        extracted = str(answers[filter])[:200]
        return Verdict(
            correct=values[metric, filter] == 1 if RIGHT_OR_WRONG.search(metric) else None,
            extracted=None if extracted in ("", NO_MATCH) else extracted,
            scores={",".join(key): 100 * value for key, value in values.items()},
        )

    def expected(self, row: Row) -> str | None:
        if "options" in row:
            return ChoiceGrader().expected(row)
        task = self._task_named(row["task"])
        if isinstance(task.config.doc_to_target, int):
            return None  # a placeholder, in tasks such as IFEval that have no one right answer
        target = task.doc_to_target(row["doc"])
        return " or ".join(map(str, target)) if isinstance(target, list) else str(target)
