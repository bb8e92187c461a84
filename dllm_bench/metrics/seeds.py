"""Finds the runs that differ only in seed, and measures pass@k and the majority vote on them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dllm_bench.hashing import digest
from dllm_bench.metrics.contrasts import contrast
from dllm_bench.metrics.counts import ANSWERS
from dllm_bench.metrics.definitions import MEASURES
from dllm_bench.metrics.intervals import Estimate, Values
from dllm_bench.metrics.likeness import flat_conditions, items_seed, unlike_grading
from dllm_bench.metrics.paired import common_keys
from dllm_bench.metrics.run_data import RunData
from dllm_bench.metrics.scores import CORRECT, JUDGED, scores_by_key
from dllm_bench.metrics.summary import describe
from dllm_bench.metrics.tables.results import Results
from dllm_bench.metrics.versions import Runs, decoder_key, grouped, version_tags
from dllm_bench.metrics.votes import can_vote, pass_at_k, vote_at_k
from dllm_bench.store.folder import ITEMS, RunFolder
from dllm_bench.words import comma_list, counted

OTHER_ITEMS = (
    "pass@k and the majority vote need every seed to answer the same items, and seeds {seeds} drew "
    "their own. Run them with one data_seed, as in `seed=0,1,2 data_seed=0`."
)
NO_VOTE = "It has no majority vote, as right answers to this task are seldom the same text."
ALL_EQUAL = "Every seed gave the same answers. To sample, set decoder.temperature above 0."


@dataclass
class SeedCurve:
    """One decoder setting on one model and task. Its lists start at k = 1."""

    runs: Runs  # one for each seed
    facts: dict[str, Any]
    items: int = 0
    passes: list[Estimate] = field(default_factory=list)  # empty if the notes say why
    votes: list[Estimate] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def conditions(self) -> dict[str, Any]:
        return conditions_of(self.runs[0])


def seed_of(run: RunFolder) -> int:
    return run.manifest["config"]["seed"]


def conditions_of(run: RunFolder) -> dict[str, Any]:
    return flat_conditions(run.manifest) | {"protocol": None}


def on_the_same_items(runs: Runs) -> Runs:
    """The most seeds that have one `data_seed`, or whose data seeds drew the same prompts."""

    def prompts(run: RunFolder) -> str:
        return digest({id: item["prompt"] for id, item in run.read(ITEMS).items()})

    groups = grouped(runs, lambda run: items_seed(run.manifest)) + grouped(runs, prompts)
    return max(groups, key=lambda group: len(set(map(seed_of, group))))


def estimates_by_k(chances: Values) -> list[Estimate]:
    """`chances` has a row for each item. At k = 1 this is the accuracy, with its interval."""
    items, seeds = chances.shape
    answers = np.full(items, float(seeds))
    found = (
        contrast(MEASURES["accuracy"], {"score": column * seeds, ANSWERS: answers})
        for column in chances.T.clip(0, 1)
    )
    return [each.estimate for each in found if each]


def measure_seeds(curve: SeedCurve, seeds: list[RunData]) -> None:
    reason = unlike_grading(*seeds)
    if reason:
        curve.notes.append(f"It has no pass@k, since its seeds were not graded alike. {reason}")
        return
    scores = [scores_by_key(seed, CORRECT) for seed in seeds]
    ids = common_keys(scores)
    left_out = len(set().union(*scores)) - len(ids)
    if left_out:
        curve.notes.append(f"It leaves out {counted(left_out, 'item')} that not every seed has.")
    if not ids:
        return
    curve.items = len(ids)
    right = [round(sum(by_id[id] for by_id in scores)) for id in ids]
    curve.passes = estimates_by_k(np.array([pass_at_k(len(seeds), count) for count in right]))
    verdicts = [[seed.verdicts[id] for seed in seeds if id in seed.verdicts] for id in ids]
    if all(can_vote(verdict) for of_item in verdicts for verdict in of_item):
        curve.votes = estimates_by_k(np.array([vote_at_k(len(seeds), each) for each in verdicts]))
    else:
        curve.notes.append(NO_VOTE)
    texts = ({seed.samples.get(id, {}).get("text") for seed in seeds} for id in ids)
    if all(len(of_item) == 1 for of_item in texts):
        curve.notes.append(ALL_EQUAL)


def seed_curve(runs: Runs, limits: dict[RunFolder, int | None], version: str) -> SeedCurve:
    alike = on_the_same_items(runs)
    data = {run: RunData.read(run, limit=limits[run]) for run in alike}
    # A seed may have several runs, as from two machines or at two batch sizes.
    largest = [
        max(group, key=lambda run: len(data[run].scored)) for group in grouped(alike, seed_of)
    ]
    chosen = sorted(largest, key=seed_of)
    device = comma_list(data[run].device for run in chosen)
    curve = SeedCurve(chosen, describe(chosen[0]) | {"version": version, "device": device})
    seeds = set(map(seed_of, runs))
    apart = seeds - set(map(seed_of, chosen)) if len(chosen) > 1 else seeds
    if apart:
        curve.notes.append(OTHER_ITEMS.format(seeds=comma_list(sorted(apart))))
    if len(chosen) > 1:
        measure_seeds(curve, [data[run] for run in chosen])
    return curve


def seed_curves(tables: Iterable[Results]) -> list[SeedCurve]:
    """A curve for each setting that has several seeds, in whatever tables and folders they are."""
    limits = {
        RunFolder(table.folder / path): row.cell.accuracy_limit
        for table in reversed(list(tables))  # a main table's limit counts, and not its ablations'
        for row in table.rows
        if "accuracy" in row.values and row.cell.score not in JUDGED
        for path in row.cell.accuracy_runs
    }
    runs = sorted(limits, key=lambda run: run.path.name)
    versions = version_tags(runs)
    settings = grouped(runs, lambda run: digest(conditions_of(run), decoder_key(run)))
    return [
        seed_curve(runs, limits, versions.get(runs[0], ""))
        for runs in settings
        if len(set(map(seed_of, runs))) > 1
    ]
