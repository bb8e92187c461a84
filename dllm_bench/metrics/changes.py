"""Which items changed between two runs, whatever their models, prompts and decoders."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from dllm_bench.metrics.contrasts import score_difference, value_on
from dllm_bench.metrics.definitions import MEASURES
from dllm_bench.metrics.intervals import Estimate, mcnemar
from dllm_bench.metrics.likeness import unlike_grading
from dllm_bench.metrics.run_data import RunData
from dllm_bench.metrics.scores import CORRECT, JUDGED, scores_by_key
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
        runs = (RunData.read(first), RunData.read(second))
        first_items = first.read(ITEMS)
        second_items = second.read(ITEMS)
        is_one_task = first.manifest["names"]["task"] == second.manifest["names"]["task"]
        tried = [run.samples | run.after_gap | run.failed for run in runs]
        prompts = {}
        other_prompts = 0
        for id, item in first_items.items():
            if id not in second_items or not all(id in answers for answers in tried):
                continue
            if item["prompt"] == second_items[id]["prompt"]:
                prompts[id] = item["prompt"]
            elif is_one_task and item["row"] == second_items[id]["row"]:
                prompts[id] = item["prompt"]
                other_prompts += 1
        return cls(runs, prompts, other_prompts)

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
        if any("imported" in run.manifest for run in self.runs):
            return [None, None]
        ids = [id for id in self.prompts if all(id in run.samples for run in self.runs)]
        shared = ([run.samples[id] for id in ids] for run in self.runs)
        return [value_on(samples, MEASURES["tpf"]) for samples in shared]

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
            pairs = self._pairs(score)
            if not pairs:
                continue
            first, second = np.array(list(pairs.values())).T
            if score == CORRECT:
                means = (100 * first.mean(), 100 * second.mean())
                change = score_difference(MEASURES["accuracy"], second, first)
                p = mcnemar(second - first)
                changes.append(ScoreChange("accuracy", len(pairs), *means, change, p))
            else:
                means = (first.mean(), second.mean())
                change = score_difference(MEASURES["judge_score"], second, first)
                changes.append(ScoreChange(score, len(pairs), *means, change, p=None))
        return changes

    def _pairs(self, score: str) -> dict[str, tuple[float, float]]:
        if self.why_unscored:
            return {}
        first, second = (scores_by_key(run, score) for run in self.runs)
        return {id: (first[id], second[id]) for id in self.prompts if id in first and id in second}
