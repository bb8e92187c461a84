"""Fills Hugging Face's caches by the same calls that a run makes, without loading any weights."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from dllm_bench.config.building import to_config
from dllm_bench.config.spec import RunSpec
from dllm_bench.errors import CheckpointError
from dllm_bench.hashing import digest
from dllm_bench.models.spec import ModelSpec
from dllm_bench.router_training.settings import HubSource, RouterSettings
from dllm_bench.tasks.base import Task

if TYPE_CHECKING:
    from dllm_bench.models.loading import ModelLoader

Download = Callable[[], str]  # returns what there is to say about the result


def size_text(files: list[Path]) -> str:
    size = sum(file.stat().st_size for file in files)
    return f"{size / 1e9:.1f} GB" if size >= 1e8 else f"{size / 1e6:.1f} MB"


def commit_text(commit: str | None) -> str:
    return f", at commit {commit}" if commit else ""


def describe_model(spec: ModelSpec) -> "ModelLoader":
    """As for a model that another machine will load, so this one needs no GPU or memory for it."""
    import torch

    from dllm_bench.models.devices.hardware import Placement
    from dllm_bench.models.loading import ModelLoader

    return ModelLoader(spec, Placement((torch.device("cpu"),), torch.bfloat16, "plain", "cpu"))


def download_task(task: Task) -> str:
    selection = task.select(limit=1)  # any limit loads the whole data set, and the shots' split
    source = getattr(task, "data", None) or getattr(task, "hub", None) or "its items load"
    return f"{source}{commit_text(selection.revision)}"


def download_judge(source: str) -> str:
    from dllm_bench.models.sources.files import TOKENIZER_FILES, files_in, find_folder

    for weights in ("model*.safetensors", "pytorch_model*.bin"):
        folder, _ = find_folder(source, None, ["*.json", *TOKENIZER_FILES, weights], "judge.model")
        files = files_in(folder, [weights])
        if files:
            return f"{size_text(files)} of weights"
    raise CheckpointError(f"{source} holds no weights. Choose another judge.model.")


def download_prompts(source: HubSource) -> str:
    from dllm_bench.router_training.prompts import source_rows

    return f"{len(source_rows(source)):,} rows"


def download_test_sets(settings: RouterSettings, data_root: str | None) -> str:
    from dllm_bench.router_training.prompts import held_out_questions

    return f"{len(held_out_questions(settings, data_root)):,} items"


class Downloads:
    """Collects what some runs need. Each thing is listed once, under a name for the user."""

    def __init__(self) -> None:
        self._downloads: dict[str, tuple[str, Download]] = {}
        self._loader = cache(describe_model)

    def __iter__(self) -> Iterator[tuple[str, Download]]:
        return iter(self._downloads.values())

    def add_run(self, spec: RunSpec, papers_model: ModelSpec | None = None) -> None:
        task = spec.task
        name = f"task {spec.names['task']}"
        self._add(name, partial(download_task, task), to_config(task))
        self.add_model(spec.model, papers_model)
        judge = getattr(task, "judge", None)
        if judge and judge.backend == "transformers":
            self._add(f"judge {judge.model}", partial(download_judge, judge.model))

    def add_model(self, spec: ModelSpec, papers_model: ModelSpec | None = None) -> None:
        self._add(
            f"model {spec.source}", partial(self._model, spec, papers_model), spec.model_dump()
        )

    def add_routers(self, settings: RouterSettings, spec: RunSpec) -> None:
        if settings.data or not settings.tasks:
            test_sets = partial(download_test_sets, settings, spec.settings.data_root)
            self._add("the test sets that the routers must not see", test_sets)
        if settings.uses_hub:
            name = f"LBS's data for {spec.model.source}"
            self._add(name, partial(self._lbs_data, settings, spec.model))
            for source in settings.lps_sources:
                name = f"LPS's prompts {source.hub}"
                self._add(name, partial(download_prompts, source), source.model_dump())

    def _add(self, name: str, download: Download, *details: object) -> None:
        self._downloads.setdefault(digest(name, details), (name, download))

    def _model(self, spec: ModelSpec, papers_model: ModelSpec | None) -> str:
        from dllm_bench.models.loading import is_same_model

        loader = self._loader(spec)
        checkpoint = loader.checkpoint
        text = f"{size_text(checkpoint.shards())} of weights{commit_text(checkpoint.commit)}"
        # `reproduce` compares a local copy with the hub's model, so that must be cached too.
        if (
            papers_model
            and papers_model.source != spec.source
            and is_same_model(loader, papers_model)
        ):
            return f"{text}, the same as {papers_model.source}"
        return text

    def _lbs_data(self, settings: RouterSettings, spec: ModelSpec) -> str:
        from dllm_bench.router_training.published import published_data_set, published_rows

        data_set = published_data_set(settings, self._loader(spec))
        if data_set:
            return f"{data_set}, {len(published_rows(data_set)):,} answers"
        return "; ".join(f"{s.hub}, {download_prompts(s)}" for s in settings.lbs_sources)
