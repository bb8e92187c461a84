"""Reads the prompts that routers are trained on, without any benchmark's test items."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from random import Random
from typing import Any

from dllm_bench.config.point import SweepPoint
from dllm_bench.config.values import literal
from dllm_bench.errors import ConfigError, DataError, first_line
from dllm_bench.full_disk import refuse_full_disk
from dllm_bench.hashing import seed_from
from dllm_bench.router_training.settings import HubSource, RouterSettings
from dllm_bench.tasks.base import Task, TemplatedTask
from dllm_bench.tasks.custom import PROMPT_NAMES
from dllm_bench.tasks.files import SUFFIXES, stream_file
from dllm_bench.tasks.generated import GeneratedTask
from dllm_bench.tasks.revisions import commit_of, revision_arguments
from dllm_bench.tasks.values import first_of, text_of

TEST_SETS = {"gsm8k": "question", "math500": "problem"}


def plain_text(question: str) -> str:
    """Equal for copies that differ in spacing, case or punctuation."""
    return re.sub(r"[\W_]", "", question.casefold())


def split_file(folder: Path, split: str) -> Path | None:
    paths = (folder / f"{split}{suffix}" for suffix in SUFFIXES)
    return next((path for path in paths if path.is_file()), None)


def training_file(data: str) -> Path:
    path = Path(data).expanduser()
    file = path if path.is_file() else split_file(path, "train")
    if file is None:
        raise DataError(f"routers.data={data} is neither a file nor a folder with a train split.")
    if re.search(r"(?<![a-z])test(?![a-z])", file.stem.lower()):
        raise ConfigError(f"routers.data={data} is named as a test split. Give training prompts.")
    return file


def file_questions(file: Path) -> Iterator[str]:
    for record in stream_file(file, (PROMPT_NAMES,)):
        try:
            yield text_of(first_of(record.values, *PROMPT_NAMES))
        except ValueError as error:
            raise DataError(f"{record.where}: {error}.") from None


def hub_rows(
    hub: str, subset: str | None, columns: list[str], cure: str, revision: str | None = None
) -> Any:
    """The train split. It is downloaded once, and then read from disk as it is needed."""
    import datasets

    try:
        rows = datasets.load_dataset(
            hub, subset, split="train", **revision_arguments(hub, revision)
        )
    except Exception as error:  # datasets passes on whatever its HTTP library raises
        refuse_full_disk(error, hub)
        raise DataError(
            f"Cannot load {hub} for the routers ({first_line(error)}). Download it with "
            f"`dllm-bench fetch` on a machine that reaches the hub, or {cure}."
        ) from None
    missing = [column for column in columns if column not in rows.column_names]
    if missing:
        raise DataError(
            f"{hub} has no column '{missing[0]}' (it has {', '.join(rows.column_names)}). "
            f"Instead, {cure}."
        )
    return rows


def source_rows(source: HubSource) -> Any:
    cure = "pass your own prompts as routers.data=FILE"
    return hub_rows(source.hub, source.subset, [source.column], cure, source.revision)


def source_commits(sources: list[HubSource]) -> dict[str, str | None]:
    return {source.hub: commit_of(source_rows(source)) for source in sources}


def hub_questions(sources: list[HubSource]) -> Iterator[str]:
    """One from each source in turn, so that a small number of prompts is still a mix."""

    def questions(source: HubSource) -> Iterator[str]:
        for number, row in enumerate(source_rows(source), 1):
            parts = [row[source.column], *(row.get("options") or [])]
            if not all(isinstance(part, str) for part in parts):
                raise DataError(f"{source.hub}, row {number}: {source.column} is not text.")
            yield "\n".join(parts)

    streams = [questions(source) for source in sources]
    while streams:
        for stream in list(streams):
            question = next(stream, None)
            if question is None:
                streams.remove(stream)
            else:
                yield question


def held_out_questions(settings: RouterSettings, data_root: str | None) -> set[str]:
    """The `plain_text` of the test items of GSM8K, MATH500 and any test split beside the data."""
    file = training_file(settings.data) if settings.data else None
    beside = split_file(file.parent, "test") if file else None
    known = set(map(plain_text, file_questions(beside))) if beside else set()
    root = Path(data_root).expanduser() if data_root else None
    if file and not root:
        root = file.resolve().parent.parent  # data/gsm8k/train.jsonl lies beside data/math500
    for name, column in TEST_SETS.items():
        values = {"task": name, "protocol": "eb_decode"}
        if root and (root / name).is_dir():
            values["task.data"] = literal(str(root / name))
        try:
            items = SweepPoint(values).task().select().items
        except DataError as error:
            if file is None:
                raise
            if not settings.allow_unchecked_data:
                raise DataError(
                    f"routers.data cannot be checked for the test items of {name}, on which the "
                    f"routers must not train. Give a folder that holds {name}/ as data_root=, or "
                    "pass routers.allow_unchecked_data=true if you know that it has none. "
                    f"The cause: {error}"
                ) from None
        else:
            known |= {plain_text(item.row[column]) for item in items}
    return known


@dataclass(frozen=True)
class QuestionPrompts:
    """Questions from a file or the hub, worded as the prompts of the task `template`."""

    origin: Path | list[HubSource]
    template: Task
    excluded: set[str]

    def __iter__(self) -> Iterator[str]:
        assert isinstance(self.template, TemplatedTask)
        origin = self.origin
        questions = file_questions(origin) if isinstance(origin, Path) else hub_questions(origin)
        for question in questions:
            if plain_text(question) not in self.excluded:
                yield self.template.render({"question": question}, [])


@dataclass(frozen=True)
class GeneratedPrompts:
    """An endless stream of generated problems, none of which can be a test item."""

    tasks: list[GeneratedTask]
    seed: int

    def __iter__(self) -> Iterator[str]:
        random = Random(seed_from("routers", self.seed))
        return (task.render(task.training_row(random), []) for task in cycle(self.tasks))
