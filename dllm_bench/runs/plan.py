"""Checks every run of a command, and works out its identity, before any weights are read."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path

from dllm_bench.config.building import to_config
from dllm_bench.config.groups import is_checkpoint
from dllm_bench.config.pairs import check_block_length, check_kind
from dllm_bench.config.spec import RunSpec
from dllm_bench.engine.pairing import check_pair
from dllm_bench.engine.results import Prompt
from dllm_bench.errors import BenchError
from dllm_bench.hashing import digest
from dllm_bench.models.card import ModelCard
from dllm_bench.models.loading import ModelLoader
from dllm_bench.models.spec import ModelSpec
from dllm_bench.runs.run_plan import RunPlan
from dllm_bench.runs.stored_runs import StoredRuns
from dllm_bench.tasks.base import Selection

logger = logging.getLogger(__name__)


def check_run(spec: RunSpec, card: ModelCard) -> None:
    check_kind(spec.decoder, card.kind)
    check_block_length(spec, card)
    check_pair(card, spec.decoder, spec.settings)


class Planner:
    """Plans runs, reading each model and each selection of items only once."""

    def __init__(self, loader_for: Callable[[ModelSpec], ModelLoader] | None = None) -> None:
        self.loader = loader_for or cache(ModelLoader)
        self.stored = cache(StoredRuns)  # by folder, as it was before the command
        self._other_model_name = cache(self._find_other_model_name)
        self._selections: dict[str, Selection] = {}
        self._prompts: dict[tuple[ModelSpec, int], list[Prompt]] = {}

    def selection(self, spec: RunSpec) -> Selection:
        limit = spec.settings.limit
        seed = spec.settings.items_seed
        key = digest(to_config(spec.task), limit, seed)
        if key not in self._selections:
            self._selections[key] = spec.task.select(limit, seed)
        return self._selections[key]

    def prompts(self, spec: RunSpec) -> list[Prompt]:
        """Checks the run and tokenizes its prompts. Its routers need not be trained yet."""
        card = self.loader(spec.model).card
        check_run(spec, card)
        selection = self.selection(spec)
        key = (spec.model, id(selection))
        if key not in self._prompts:
            self._prompts[key] = [
                Prompt(item.id, card.codec.encode(item.prompt)) for item in selection.items
            ]
        # In a sweep over sizes, a length that does not fit is marked, and stops no other run.
        length = 0 if spec.settings.full_batch else spec.settings.gen_length
        for prompt in self._prompts[key]:
            what = f"The prompt of {spec.names['task']} item {prompt.id}"
            card.check_fit(prompt.token_ids, length, what)
        return self._prompts[key]

    def plan(self, spec: RunSpec) -> RunPlan:
        prompts = self.prompts(spec)
        loader = self.loader(spec.model)
        stored = self.stored(Path(spec.settings.output_dir).expanduser())
        name = spec.names["model"]
        label = stored.model_label(name, is_checkpoint(name), loader.checkpoint)
        spec = replace(spec, names=spec.names | {"model": label.name})
        other = spec.other_baseline
        if other:
            name = self._other_model_name(stored, other.names["model"], other.model)
            other = replace(other, names=other.names | {"model": name})
            spec = replace(spec, other_baseline=None if name == label.name else other)
        plan = RunPlan(spec, loader, self.selection(spec), prompts, label.revision)
        # The identity is computed here, since a decoder's file may be edited during the sweep.
        return stored.continued(plan)

    def _find_other_model_name(self, stored: StoredRuns, name: str, model: ModelSpec) -> str:
        """The name that a baseline's own plan gives its model."""
        try:
            return stored.model_label(name, is_checkpoint(name), self.loader(model).checkpoint).name
        except BenchError:  # the baseline's own plan reports it, and it costs only that run
            return name


def missing_grader_needs(specs: list[RunSpec]) -> list[str]:
    """What graders lack that can be supplied later. Raises if a grader cannot run at all."""
    needs = []
    for spec in {digest(to_config(spec.task)): spec for spec in specs}.values():
        grader = spec.task.chosen_grader()
        grader.check()
        need = grader.missing()
        if need:
            needs.append(f"{spec.names['task']} will not be graded: {need}")
    return list(dict.fromkeys(needs))


def plan_runs(specs: list[RunSpec], planner: Planner | None = None) -> list[RunPlan]:
    planner = planner or Planner()
    for spec in specs:
        check_run(spec, planner.loader(spec.model).card)
    for need in missing_grader_needs(specs):
        folder = specs[0].settings.output_dir
        logger.warning("%s. The answers are kept for `dllm-bench regrade %s`.", need, folder)
    return [planner.plan(spec) for spec in specs]
