"""Which timed runs must take turns on their items, and what is timed again so that they do.

A machine's speed drifts, so two times are compared only if they were taken one after the other.
"""

import logging
from collections import defaultdict
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from dllm_bench.config.spec import side_by_side
from dllm_bench.engine.results import Prompt
from dllm_bench.errors import BenchError
from dllm_bench.hashing import digest
from dllm_bench.metrics.baselines import Baselines
from dllm_bench.models.loading import ModelLoader
from dllm_bench.runs.decoding import prompt_hash
from dllm_bench.runs.manifest import manifest_for
from dllm_bench.runs.plan import Planner
from dllm_bench.runs.pool import fit_together
from dllm_bench.runs.run_plan import InTurn, RunPlan
from dllm_bench.runs.stored_runs import stored_decoder
from dllm_bench.store.folder import ERRORS, RunFolder
from dllm_bench.store.migration import took_turns_without_ids

logger = logging.getLogger(__name__)
MAX_TIMED_AGAIN = 64  # items; enough for a ratio, and as many as a paper's table times


def all_in_turn(plans: list[RunPlan], first_item: int = 0) -> list[RunPlan]:
    """Makes all these runs take turns, since any two of them may be compared."""
    paths = frozenset(plan.path for plan in plans)
    in_turn = InTurn(paths, first_item, first_item + MAX_TIMED_AGAIN)
    return [replace(plan, in_turn=(in_turn,)) for plan in plans]


class PlannedFolder(RunFolder):
    """A run's folder with the manifest that it is about to get."""

    def __init__(self, plan: RunPlan, stored: RunFolder | None) -> None:
        super().__init__(plan.path)
        self._manifest = manifest_for(plan, stored.manifest if stored else None)

    @cached_property
    def manifest(self) -> dict[str, Any]:
        return self._manifest


def key_without_code(run: RunFolder) -> str:
    return digest(run.path.parent, run.manifest["identity"] | {"decoder_code": None})


def in_turn_with_baselines(plans: list[RunPlan], planner: Planner) -> list[RunPlan]:
    """Each timed run takes turns with the baseline that its row will be compared with."""
    timed = [plan for plan in plans if plan.identity["timed"]]
    folders = {plan.path.parent for plan in timed}
    stored = {run.path: run for folder in folders for run in planner.stored(folder).runs}
    planned = {plan.path: PlannedFolder(plan, stored.get(plan.path)) for plan in timed}
    # A stored run does not compete with the version of its code that the command names.
    named = set(map(key_without_code, planned.values()))
    others = [run for run in stored.values() if key_without_code(run) not in named]
    baselines = Baselines([*planned.values(), *others])

    def with_baseline(plan: RunPlan) -> RunPlan:
        if plan.path not in planned:
            return plan
        if plan.spec.other_baseline:
            return with_other_baseline(plan, planner.plan(plan.spec.other_baseline))
        baseline = baselines.of(planned[plan.path])
        if not baseline or baseline.path == plan.path:
            return plan
        pair = frozenset({plan.path, baseline.path})
        plan = replace(plan, in_turn=(InTurn(pair, stop=MAX_TIMED_AGAIN),))
        if baseline.path in planned or not baseline.manifest["identity"]["timed"]:
            return plan
        return replace(plan, stored_baseline=plan_stored_baseline(baseline, plan, planner))

    return [with_baseline(plan) for plan in plans]


def with_other_baseline(plan: RunPlan, baseline: RunPlan) -> RunPlan:
    in_turn = InTurn(frozenset({plan.path, baseline.path}), stop=MAX_TIMED_AGAIN)
    return replace(plan, in_turn=(in_turn,))


def plan_stored_baseline(baseline: RunFolder, beside: RunPlan, planner: Planner) -> RunPlan | None:
    names = baseline.manifest["names"]
    try:
        decoder = stored_decoder(baseline)
        plan = planner.plan(replace(beside.spec, names=names, decoder=decoder))
    except BenchError as error:
        cause = str(error)
    else:
        if plan.path == baseline.path:
            return plan
        cause = "Its code or its folder's name has changed."
    logger.warning(
        "The stored baseline %s cannot be timed again. %s For a speed-up, add %s to decoder=.",
        *(baseline.path.name, cause, names["decoder"]),
    )
    return None


def is_baseline_on_other_model(other: RunPlan, plan: RunPlan) -> bool:
    is_compared = any(other.path in in_turn.runs for in_turn in plan.in_turn)
    wanted = plan.spec.other_baseline
    return is_compared and wanted is not None and other.spec.model == wanted.model


def groups_of(plans: list[RunPlan]) -> list[list[RunPlan]]:
    """The runs that are done together: one batched run, or timed runs that take turns.

    A baseline on another model joins each group that is compared with it, if both models fit.
    """
    groups = [[plans[index] for index in group] for group in side_by_side([p.spec for p in plans])]
    timed = [plan for plan in plans if plan.identity["timed"]]
    joined = set()
    for group in groups:
        comparing = [p for p in group if p.identity["timed"] and p.spec.other_baseline]
        for other in timed:
            is_wanted = any(is_baseline_on_other_model(other, plan) for plan in comparing)
            if is_wanted and fit_together(group[0].loader, other.loader):
                group.append(other)
                joined.add(other.path)
    return [group for group in groups if not all(plan.path in joined for plan in group)]


def prompts_by_model(plans: list[RunPlan]) -> dict[ModelLoader, dict[str, Prompt]]:
    """For the runs of one group. Each model has its own tokens for an item."""
    longest_last = sorted(plans, key=lambda plan: len(plan.prompts))
    prompts = {plan.loader: plan.prompts for plan in longest_last}
    return {loader: {prompt.id: prompt for prompt in own} for loader, own in prompts.items()}


def stored_baselines(plans: list[RunPlan]) -> list[RunPlan]:
    baselines = (plan.stored_baseline for plan in plans)
    return list({baseline.path: baseline for baseline in baselines if baseline}.values())


class StoredTurns:
    """The turns in which one run's items were timed."""

    def __init__(self, plan: RunPlan, prompts: dict[str, Prompt], to_decode: list[Prompt]) -> None:
        self.folder = RunFolder(plan.path)
        self.prompts = prompts
        self._turns = self.folder.turns()
        # An item that has failed will probably fail again, so nothing is timed beside it yet.
        failed = self.folder.read(ERRORS)
        self._to_decode = {prompt.id for prompt in to_decode if prompt.id not in failed}

    def timing_ids(self, item: str) -> set[str | None]:
        if item not in self.prompts:
            return set()
        wanted = prompt_hash(self.prompts[item])
        return {
            id for id, line in self._turns.get(item, {}).items() if line["prompt_hash"] == wanted
        }

    def will_have(self, item: str) -> bool:
        return item in self._to_decode or bool(self.timing_ids(item))


def took_turns(runs: list[StoredTurns], item: str) -> bool:
    shared = set.intersection(*(run.timing_ids(item) for run in runs))
    if shared == {None}:
        return took_turns_without_ids([run.folder.manifest for run in runs])
    return bool(shared)


def items_to_time_again(
    plans: list[RunPlan], prompts: dict[Path, list[Prompt]]
) -> defaultdict[Path, dict[str, Prompt]]:
    """The stored items that need a new turn, if each run is to have its `prompts` decoded."""
    again: defaultdict[Path, dict[str, Prompt]] = defaultdict(dict)
    for group in groups_of(plans):
        compared: dict[InTurn, list[Prompt]] = {}
        for plan in group:
            for in_turn in plan.in_turn if plan.identity["timed"] else ():
                known = compared.get(in_turn, [])
                compared[in_turn] = max(known, prompts[plan.path], key=len)
        if not compared:
            continue
        own_prompts = prompts_by_model(group)
        stored = {
            plan.path: StoredTurns(plan, own_prompts[plan.loader], prompts.get(plan.path, []))
            for plan in stored_baselines(group) + group
        }
        for in_turn, items in compared.items():
            runs = [run for path, run in stored.items() if path in in_turn.runs]
            for prompt in items[in_turn.start : in_turn.stop]:
                present = [run for run in runs if run.will_have(prompt.id)]
                if len(present) < 2 or took_turns(present, prompt.id):
                    continue
                for run in present:
                    if run.timing_ids(prompt.id):
                        again[run.folder.path][prompt.id] = run.prompts[prompt.id]
    return again
