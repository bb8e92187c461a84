"""Which items changed between two runs, whatever their models, prompts and decoders."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from dllm_bench.metrics import intervals
from dllm_bench.metrics.estimates import CORRECT, JUDGED, scores_by_key
from dllm_bench.metrics.intervals import Estimate
from dllm_bench.metrics.likeness import unlike_grading
from dllm_bench.metrics.run_data import RunData
from dllm_bench.metrics.totals import rate
from dllm_bench.store.folder import ITEMS, RunFolder
from dllm_bench.store.jsonl import Line


@dataclass(frozen=True)
class ScoreChange:
    name: str
    items: int
    first: float
    second: float
    change: Estimate
    p: float | None  # McNemar's; None for a judge's score


@dataclass(frozen=True)
class ItemChanges:
    runs: tuple[RunData, RunData]
    prompts: dict[str, str]  # of the items that both runs have tried, as the first run has them
    other_prompts: int  # how many of those the second run words differently

    @classmethod
    def between(cls, first: RunFolder, second: RunFolder) -> Self:
        """Two tasks can use one id, so an item must also have the same prompt or the same row."""
        runs = RunData.read(first), RunData.read(second)
        ours, theirs = first.read(ITEMS), second.read(ITEMS)
        is_one_task = first.manifest["names"]["task"] == second.manifest["names"]["task"]
        tried = [run.samples | run.after_gap | run.failed for run in runs]
        prompts = {
            id: item["prompt"]
            for id, item in ours.items()
            if id in theirs and all(id in own for own in tried)
            if item["prompt"] == theirs[id]["prompt"]
            or (is_one_task and item["row"] == theirs[id]["row"])
        }
        return cls(runs, prompts, sum(text != theirs[id]["prompt"] for id, text in prompts.items()))

    @cached_property
    def answers(self) -> list[dict[str, Line]]:
        """Those after a gap can be read and compared as text, but enter no number."""
        return [run.samples | run.after_gap for run in self.runs]

    @property
    def ids(self) -> list[str]:
        """The items that both runs have answered."""
        return [id for id in self.prompts if all(id in answers for answers in self.answers)]

    @property
    def unshared(self) -> list[int]:
        pairs = zip(self.runs, self.answers, strict=True)
        return [len(answers) + len(run.failed) - len(self.prompts) for run, answers in pairs]

    @property
    def tpf(self) -> list[float | None]:
        ids = [id for id in self.prompts if all(id in run.samples for run in self.runs)]
        shared = ([run.samples[id] for id in ids] for run in self.runs)
        return [rate(samples, "answer_tokens", "passes") for samples in shared]

    @property
    def differing(self) -> list[str]:
        first, second = self.answers
        return [id for id in self.ids if first[id]["text"] != second[id]["text"]]

    @cached_property
    def why_unscored(self) -> str | None:
        """Two models or prompts may be compared on purpose, but never under two graders."""
        return unlike_grading(*self.runs)

    @property
    def gained(self) -> list[str]:
        return [id for id, (first, second) in self._pairs(CORRECT).items() if second > first]

    @property
    def lost(self) -> list[str]:
        return [id for id, (first, second) in self._pairs(CORRECT).items() if second < first]

    @property
    def scores(self) -> list[ScoreChange]:
        changes = []
        for score in (CORRECT, *JUDGED):
            if not (pairs := self._pairs(score)):
                continue
            first, second = np.array(list(pairs.values())).T
            if score == CORRECT:
                name, scale, p = "accuracy", 100, intervals.mcnemar(second - first)
                change = intervals.paired_difference(second - first).times(scale)
            else:
                name, scale, p, change = score, 1, None, intervals.mean_of(second - first)
            means = scale * first.mean(), scale * second.mean()
            changes.append(ScoreChange(name, len(pairs), *means, change, p))
        return changes

    def _pairs(self, score: str) -> dict[str, tuple[float, float]]:
        if self.why_unscored:
            return {}
        first, second = (scores_by_key(run, score) for run in self.runs)
        return {id: (first[id], second[id]) for id in self.prompts if id in first and id in second}
