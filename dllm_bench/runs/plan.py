"""Checks every run of a command, and works out its identity, before any weights are read."""

import inspect
import logging
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from dllm_bench.config.building import to_config
from dllm_bench.config.spec import RunSpec
from dllm_bench.decoders.base import BaseDecoder
from dllm_bench.engine.pairing import check_pair
from dllm_bench.engine.results import Job
from dllm_bench.hashing import digest
from dllm_bench.models.hardware import dtype_name
from dllm_bench.models.loading import ModelLoader
from dllm_bench.models.spec import ModelSpec
from dllm_bench.tasks.base import Selection

logger = logging.getLogger(__name__)


def outside_code_hash(decoder: BaseDecoder) -> str | None:
    """Our decoders have versions. A user's is edited between runs, so its file is hashed."""
    files = {
        inspect.getfile(each)
        for each in type(decoder).__mro__
        if issubclass(each, BaseDecoder) and not each.__module__.startswith("dllm_bench.")
    }
    return digest(sorted(Path(file).read_bytes() for file in files)) if files else None


@dataclass(frozen=True)
class RunPlan:
    spec: RunSpec
    loader: ModelLoader
    selection: Selection
    jobs: list[Job]

    @cached_property
    def identity(self) -> dict[str, Any]:
        """All that can change an answer or a count. Runs with equal `conditions` compare."""
        spec, settings = self.spec, self.spec.settings
        applied = {"_target_", *spec.decoder.options_for(self.loader.card.kind)}
        applied.discard("routers")  # their weights count, and not where they lie
        routers = spec.decoder.find_routers(self.loader.card, settings.gen_length)
        options = {key: value for key, value in to_config(spec.decoder).items() if key in applied}
        return {
            "conditions": {
                "model": spec.names["model"],
                "model_revision": self.loader.checkpoint.revision,
                "chat_template": self.loader.card.codec.uses_chat_template,
                "thinking": spec.model.thinking,
                "dtype": dtype_name(self.loader.dtype),
                "device_type": self.loader.devices[0].type,
                "task": spec.names["task"],
                "task_options": spec.task.prompt_settings(),
                "data_hash": self.selection.data_hash,
                "protocol": spec.names["protocol"],
                "gen_length": settings.gen_length,
                "stop_at_eos": settings.stop_at_eos,
                "seed": settings.seed,
            },
            "decoder": spec.names["decoder"],
            "decoder_options": options,
            "decoder_version": spec.decoder.version,
            "decoder_code": outside_code_hash(spec.decoder),
            "routers": {kind: each.content_hash for kind, each in routers.items()},
            "timed": settings.batch_size == 1,
        }

    @property
    def path(self) -> Path:
        names = self.spec.names
        parts = [Path(names["model"]).name[-40:], names["decoder"], names["task"]]
        readable = re.sub(r"[^\w.-]", "_", "-".join([*parts, f"seed{self.spec.settings.seed}"]))
        return Path(self.spec.settings.output_dir).expanduser() / (
            f"{readable}-{digest(self.identity)[:12]}"
        )


def select_items(specs: list[RunSpec]) -> list[Selection]:
    """Runs on the same items share them."""
    loaded: dict[str, Selection] = {}
    keys = [digest(to_config(each.task), each.settings.limit, each.settings.seed) for each in specs]
    for key, spec in zip(keys, specs, strict=True):
        if key not in loaded:
            grader = spec.task.make_grader()
            grader.check()
            if lack := grader.missing():
                logger.warning(
                    "%s will not be graded: %s. The answers are kept for `dllm-bench regrade %s`.",
                    *(spec.names["task"], lack, spec.settings.output_dir),
                )
            loaded[key] = spec.task.select(spec.settings.limit, spec.settings.seed)
    return [loaded[key] for key in keys]


def plan_runs(specs: list[RunSpec]) -> list[RunPlan]:
    loaders: dict[ModelSpec, ModelLoader] = {}
    for spec in specs:
        if spec.model not in loaders:
            loaders[spec.model] = ModelLoader(spec.model)
        check_pair(loaders[spec.model].card, spec.decoder, spec.settings.gen_length)
    encoded: dict[tuple[ModelSpec, int], list[Job]] = {}
    plans = []
    for spec, selection in zip(specs, select_items(specs), strict=True):
        card, key = loaders[spec.model].card, (spec.model, id(selection))
        if key not in encoded:
            encoded[key] = [
                Job(item.id, card.codec.encode(item.prompt)) for item in selection.items
            ]
        for job in encoded[key]:
            what = f"The prompt of {spec.names['task']} item {job.id}"
            card.check_fit(job.prompt_ids, spec.settings.gen_length, what)
        plans.append(RunPlan(spec, loaders[spec.model], selection, encoded[key]))
        # Fixed now: a decoder's file that is edited in mid-sweep is not the code that runs.
        plans[-1].identity  # noqa: B018
    return plans
