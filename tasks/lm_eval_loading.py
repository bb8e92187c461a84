"""Loads lm-eval's tasks as objects."""

import logging
import random
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from dllm_bench.errors import ConfigError, DataError, first_line, unknown
from dllm_bench.full_disk import refuse_full_disk
from dllm_bench.tasks.revisions import commit_of, revision_arguments, revision_needs_hub
from dllm_bench.tasks.sources import HUB_CURES

FILE_LOADERS = {".jsonl": "json", ".json": "json", ".csv": "csv", ".parquet": "parquet"}


def require_lm_eval() -> None:
    if not find_spec("lm_eval"):
        raise ConfigError("lm-eval is not installed. In the checkout: pip install '.[lm-eval]'")


@cache
def task_manager(include_path: str | None) -> Any:
    require_lm_eval()
    from lm_eval.tasks import TaskManager

    if include_path and not Path(include_path).is_dir():
        raise ConfigError(f"task.include_path={include_path} is not a folder.")
    return TaskManager(include_path=include_path)


@cache
def cache_templates() -> None:
    """lm-eval compiles a template each time that it fills one, and we fill it for every row."""
    from lm_eval.utils import env

    env.from_string = lru_cache(maxsize=256)(env.from_string)


@contextmanager
def deterministic_loading() -> Iterator[None]:
    """Seed the global generator, which some tasks shuffle with, and turn off result caching."""
    import datasets

    state = random.getstate()
    was_caching = datasets.is_caching_enabled()
    random.seed(0)
    datasets.disable_caching()
    try:
        yield
    finally:
        random.setstate(state)
        if was_caching:
            datasets.enable_caching()


def data_overrides(data: str | None) -> dict[str, Any]:
    if data is None:
        return {}
    path = Path(data).expanduser().resolve()
    if path.is_dir():
        return {"dataset_path": str(path)}
    if not path.exists() or path.suffix.lower() not in FILE_LOADERS:
        raise DataError(f"task.data={data} is not a folder, or a JSON, CSV or Parquet file.")
    return {
        "dataset_path": FILE_LOADERS[path.suffix.lower()],
        "dataset_name": None,
        "dataset_kwargs": {"data_files": {"test": str(path)}},
        "test_split": "test",
        "fewshot_split": "test",
        "training_split": None,
        "validation_split": None,
    }


def refuse_unsafe(name: str) -> ConfigError:
    return ConfigError(
        f"lm-eval's {name} runs model-written code outside our sandbox. "
        "Use task=humaneval or task=mbpp."
    )


def task_factory(revision: str | None) -> Any:
    """lm-eval's factory, which adds the revision to each task's own arguments for `datasets`."""
    from lm_eval.tasks._factory import TaskFactory

    class PinningFactory(TaskFactory):
        def _load_full_config(self, entry: Any, overrides: Any = None) -> dict[str, Any]:
            config = super()._load_full_config(entry, overrides)
            if revision and config.get("dataset_path"):
                pinned = revision_arguments(config["dataset_path"], revision)
                config["dataset_kwargs"] = (config.get("dataset_kwargs") or {}) | pinned
            return config

    return PinningFactory()


def hub_commits(tasks: dict[str, Any]) -> str | None:
    """The commit that the tasks' data came from. Several data sets are listed as NAME@COMMIT."""
    found = {(task.DATASET_PATH, commit_of(task.dataset)) for task in tasks.values()}
    commits = sorted((source, commit) for source, commit in found if commit)
    if len(commits) == 1:
        return commits[0][1]
    return ", ".join(f"{source}@{commit}" for source, commit in commits) or None


def check_pinned(name: str, task: Any, revision: str) -> None:
    if commit_of(task.dataset) is None:
        raise revision_needs_hub(revision)
    arguments = task.config.dataset_kwargs or {}
    if task.config.custom_dataset or arguments.get("revision") != revision:
        raise ConfigError(f"lm-eval's {name} loads its data itself, and ignores task.revision.")


def load_tasks(
    name: str, data: str | None, include_path: str | None, revision: str | None = None
) -> dict[str, Any]:
    """The task of that name, or all the tasks of that group or tag."""
    manager = task_manager(include_path)
    from lm_eval.tasks._yaml_loader import load_yaml

    entry = manager.task_index.get(name)
    if not entry:
        raise unknown("lm-eval task", name, manager.all_tasks)
    # Check before the task's functions are imported, since some download and run code then.
    if entry.yaml_path and load_yaml(entry.yaml_path, resolve_func=False).get("unsafe_code"):
        raise refuse_unsafe(name)
    cache_templates()
    overrides = data_overrides(data)
    logging.getLogger("lm_eval").setLevel(logging.ERROR)
    try:
        with deterministic_loading():
            factory = task_factory(revision)
            built = factory.build(entry, overrides=overrides, registry=manager.task_index)
        tasks = manager.load(built)["tasks"]
    except Exception as error:  # a task's own code and `datasets` may raise anything
        refuse_full_disk(error, f"the data of lm-eval's {name}")
        named = f"{name} at task.revision={revision}" if revision else name
        raise DataError(
            f"Cannot load lm-eval's {named} ({first_line(error)}). "
            f"{HUB_CURES} Or pass a local copy of its data as task.data=FOLDER."
        ) from None
    if data and Path(data).is_file() and len(tasks) > 1:
        raise ConfigError(f"{name} is {len(tasks)} tasks, and task.data is one file.")
    for task_name, task in tasks.items():
        if getattr(task, "UNSAFE_CODE", False):
            raise refuse_unsafe(task_name)
        if task.OUTPUT_TYPE not in ("generate_until", "multiple_choice"):
            raise ConfigError(f"lm-eval's {task_name} scores likelihoods, and decodes nothing.")
        if task.config.repeats > 1 or getattr(task, "MULTIMODAL", False):
            raise ConfigError(f"lm-eval's {task_name} needs images, sound or repeated answers.")
        if revision:
            check_pinned(task_name, task, revision)
    return tasks
