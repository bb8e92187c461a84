"""Turns the arguments of `train-routers` into checked recipes, before any training."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from dllm_bench.config.overrides import single_values
from dllm_bench.config.point import SweepPoint, check_keys
from dllm_bench.config.spec import RunSpec
from dllm_bench.engine.settings import EngineSettings
from dllm_bench.errors import ConfigError, unknown
from dllm_bench.hashing import digest, hash_files, seed_from
from dllm_bench.models.card import MaskedCard
from dllm_bench.models.loading import ModelLoader
from dllm_bench.models.spec import ModelSpec
from dllm_bench.router_training.prompts import (
    GeneratedPrompts,
    QuestionPrompts,
    held_out_questions,
    training_file,
)
from dllm_bench.router_training.settings import RouterSettings, router_settings
from dllm_bench.routers.networks import NETWORKS
from dllm_bench.routers.storage import default_folder, router_path
from dllm_bench.store.migration import earlier_fingerprints
from dllm_bench.tasks.generated import GeneratedTask

KEYS = {
    "model",
    "sources",
    "routers",
    "protocol",
    "gen_length",
    "batch_size",
    "seed",
    "output_dir",
    "data_root",
}
BATCH_SIZE = 16
LoaderFor = Callable[[ModelSpec], ModelLoader]


@dataclass(frozen=True)
class PromptSources:
    lbs: Iterable[str]
    lps: Iterable[str]
    identity: Any  # what determines the prompts, apart from the `routers.*` settings
    excluded: set[str] = field(default_factory=set)  # the test items, as `plain_text`


@dataclass(frozen=True)
class Recipe:
    """How to train the three routers for one model and one generation length."""

    loader: ModelLoader
    settings: RouterSettings
    engine: EngineSettings
    folder: Path
    prompts: PromptSources

    @property
    def paths(self) -> dict[str, Path]:
        return {kind: router_path(self.folder, kind, self.engine.gen_length) for kind in NETWORKS}

    @cached_property
    def ids(self) -> list[str]:
        """This recipe's id, and then those that earlier releases gave it."""
        loader = self.loader
        engine = self.engine
        model = [str(loader.dtype), str(loader.card.codec.uses_chat_template)]
        rest = self.settings.identity(), engine.gen_length, engine.seed, self.prompts.identity
        earlier = earlier_fingerprints(loader.checkpoint, loader.extra_conditions)
        fingerprints = [loader.fingerprint, *earlier]
        return [digest([fingerprint, *model], *rest)[:16] for fingerprint in fingerprints]

    @property
    def id(self) -> str:
        return self.ids[0]


def generated_prompts(runs: list[RunSpec]) -> dict[int, PromptSources]:
    """The prompts for each generation length that the tasks have."""
    by_length: dict[int, list[GeneratedTask]] = {}
    for run in runs:
        if not isinstance(run.task, GeneratedTask):
            raise ConfigError(f"routers.tasks: {run.names['task']} is not a generated task.")
        by_length.setdefault(run.settings.gen_length, []).append(run.task)
    found = {}
    for length, tasks in by_length.items():
        stream = GeneratedPrompts(tasks, runs[0].settings.seed)
        found[length] = PromptSources(stream, stream, [task.prompt_settings() for task in tasks])
    return found


def question_prompts(settings: RouterSettings, gsm8k: RunSpec) -> PromptSources:
    file = training_file(settings.data) if settings.data else None
    excluded = held_out_questions(settings, gsm8k.settings.data_root)
    lbs = QuestionPrompts(file or settings.lbs_sources, gsm8k.task, excluded)
    lps = QuestionPrompts(file or settings.lps_sources, gsm8k.task, excluded)
    # The hub's prompts are not opened until the training starts.
    if file and next(iter(lbs), None) is None:
        raise ConfigError("No training prompt is left once the test items are dropped.")
    identity = [hash_files([file]) if file else None, gsm8k.task.prompt_settings()]
    return PromptSources(lbs, lps, [*identity, sorted(map(seed_from, excluded))], excluded)


def plan_recipes(overrides: list[str], loader_for: LoaderFor = ModelLoader) -> list[Recipe]:
    return recipes_for(single_values(overrides), loader_for)


def run_of(task: str, given: dict[str, Any]) -> RunSpec:
    """The model, protocol and length that the arguments of `train-routers` give on `task`."""
    stray = [key for key in given if key.partition(".")[0] not in KEYS]
    if stray:
        options = {f"routers.{name}" for name in RouterSettings.model_fields}
        raise unknown("key", stray[0], KEYS | options)
    values = {key: value for key, value in given.items() if key.partition(".")[0] != "routers"}
    point = SweepPoint({"batch_size": BATCH_SIZE, "decoder": "vanilla", "task": task} | values)
    check_keys([point])
    return point.resolve()


def recipes_for(given: dict[str, Any], loader_for: LoaderFor) -> list[Recipe]:
    gsm8k = run_of("gsm8k", given)
    settings = router_settings(given, gsm8k.names["protocol"])
    loader = loader_for(gsm8k.model)
    if loader.card.kind != MaskedCard.kind:
        raise ConfigError(f"Routers are for masked models, and {gsm8k.names['model']} is not one.")
    if settings.tasks and not settings.data:
        by_length = generated_prompts([run_of(task, given) for task in settings.tasks])
    else:
        by_length = {gsm8k.settings.gen_length: question_prompts(settings, gsm8k)}
    loader.card.check_fit([0], max(by_length), "The shortest prompt")
    folder = (
        Path(gsm8k.settings.output_dir).expanduser()
        if "output_dir" in given
        else default_folder(loader.card)
    )
    shared = gsm8k.settings.model_dump(include={"batch_size", "seed"}) | {"stop_at_eos": True}
    return [
        Recipe(loader, settings, EngineSettings(gen_length=length, **shared), folder, prompts)
        for length, prompts in by_length.items()
    ]
