"""One run as it is planned: what it decodes, its identity and its folder."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from dllm_bench.config.building import to_config
from dllm_bench.config.spec import RunSpec
from dllm_bench.engine.decoder import BaseDecoder
from dllm_bench.engine.results import Prompt
from dllm_bench.engine.settings import EngineSettings
from dllm_bench.hashing import digest
from dllm_bench.models.card import ModelCard
from dllm_bench.models.devices.hardware import dtype_name
from dllm_bench.models.loading import ModelLoader
from dllm_bench.shipped_code import engine_code_hash
from dllm_bench.tasks.base import Selection, Task
from dllm_bench.user_code import Source, code_hash, own_sources, sources_hash


def router_hashes(
    decoder: BaseDecoder, card: ModelCard, settings: EngineSettings
) -> dict[str, str]:
    routers = decoder.find_routers(card, settings.gen_length)
    return {kind: router.content_hash for kind, router in routers.items()}


def task_sources(task: Task) -> dict[str, Source]:
    """Without the graders' files, since an edit to one of those needs no new answers."""
    sources = own_sources(type(task))
    if sources:
        grader_module = type(task.chosen_grader()).__module__
        if grader_module != type(task).__module__:
            sources.pop(grader_module, None)
    return {k: source for k, source in sources.items() if not k.startswith("dllm_bench.graders")}


def task_code_hash(task: Task) -> str | None:
    code = sources_hash(task_sources(task).values())
    return code[:12] if code else None


def without_seeds(conditions: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in conditions.items() if key not in ("seed", "data_seed")}


@dataclass(frozen=True)
class InTurn:
    """Timed runs whose times are compared, so that they must take turns on each item."""

    runs: frozenset[Path]
    start: int = 0  # with `stop`, the slice of the items that are timed again if need be
    stop: int | None = None


@dataclass(frozen=True)
class RunPlan:
    spec: RunSpec
    loader: ModelLoader
    selection: Selection
    prompts: list[Prompt]
    model_revision: str  # the checkpoint's, unless stored runs have an earlier name for it
    stored_conditions: dict[str, Any] | None = None  # their older form, if stored runs have one
    stored_name: str | None = None  # the folder of the stored run, if its hash is another
    in_turn: tuple[InTurn, ...] = ()  # one for each comparison that the run is in
    stored_baseline: "RunPlan | None" = None  # one that the command does not name

    @cached_property
    def identity(self) -> dict[str, Any]:
        """All that can change an answer or a count. Runs with equal `conditions` can be paired."""
        spec = self.spec
        settings = spec.settings
        # The routers' weights are hashed below, so their path is left out.
        applied = spec.decoder.options_for(self.loader.card.kind) - spec.decoder.location_options
        options = {"_target_": to_config(spec.decoder)["_target_"]}
        algorithm = spec.decoder.for_model(self.loader.card)  # with the checkpoint's block length
        options |= algorithm.model_dump(mode="json", include=applied)
        identity = {
            "conditions": (self.stored_conditions or self._conditions()) | self._seeds(),
            "decoder": spec.names["decoder"],
            "decoder_options": options,
            "decoder_version": algorithm.version,
            "decoder_code": code_hash(type(spec.decoder)),
            "routers": router_hashes(spec.decoder, self.loader.card, settings),
            "timed": settings.batch_size == 1,
        }
        if settings.batch_size > 1 and not spec.is_accuracy_run:
            identity["batch_size"] = settings.batch_size
        if settings.full_batch:
            identity["full_batch"] = True
        return identity

    @property
    def path(self) -> Path:
        folder = Path(self.spec.settings.output_dir).expanduser()
        if self.stored_name:
            return folder / self.stored_name
        names = self.spec.names
        parts = [Path(names["model"]).name[-40:], names["decoder"], names["task"]]
        readable = re.sub(r"[^\w.-]", "_", "-".join([*parts, f"seed{self.spec.settings.seed}"]))
        return folder / f"{readable}-{digest(self.identity)[:12]}"

    @property
    def sources(self) -> dict[str, bytes]:
        """The user's code behind the decoder and the task, by the path of its copy in the run."""
        sources = own_sources(type(self.spec.decoder)) | task_sources(self.spec.task)
        copies = {}
        for module, source in sorted(sources.items()):
            folders = module.split(".")
            if source.path.stem != "__init__":
                folders.pop()
            copies[Path("source", *folders, source.path.name).as_posix()] = source.content
        return copies

    def _conditions(self) -> dict[str, Any]:
        spec = self.spec
        settings = spec.settings
        conditions = {
            "model": spec.names["model"],
            "model_revision": self.model_revision,
            "chat_template": self.loader.card.codec.uses_chat_template,
            "thinking": spec.model.thinking,
            "dtype": dtype_name(self.loader.dtype),
            "device_type": self.loader.devices[0].type,
            "kernels": self.loader.placement.kernels,
            "task": spec.names["task"],
            "task_options": spec.task.prompt_settings(),
            "data_hash": self.selection.data_hash,
            "protocol": spec.names["protocol"],
            "gen_length": settings.gen_length,
            "stop_at_eos": settings.stop_at_eos,
            **self.loader.extra_conditions,
        }
        edited = {"task_code": task_code_hash(spec.task), "engine_code": engine_code_hash()}
        return conditions | {key: code for key, code in edited.items() if code}

    def _seeds(self) -> dict[str, int]:
        settings = self.spec.settings
        if settings.items_seed == settings.seed:
            return {"seed": settings.seed}
        return {"seed": settings.seed, "data_seed": settings.items_seed}
