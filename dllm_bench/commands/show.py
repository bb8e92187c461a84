"""`dllm-bench show`: decodes one prompt, or replays a stored item, pass by pass."""

import logging
import os
import sys
from dataclasses import dataclass
from pathlib import Path

from dllm_bench.commands.stored import check_item, one_run
from dllm_bench.config.compose import root_values
from dllm_bench.config.overrides import key_of, single_values, to_hydra
from dllm_bench.config.spec import RunSpec
from dllm_bench.config.sweep import distinct_runs, sweep_points
from dllm_bench.errors import BenchError, ConfigError, StorageError
from dllm_bench.graders.story import StoryGrader
from dllm_bench.metrics.changes import ItemChanges
from dllm_bench.metrics.summary import IN_OTHER_COLUMNS
from dllm_bench.report.page.templating import render_template
from dllm_bench.report.privacy import may_publish, may_publish_task
from dllm_bench.report.replay.data import Replay, prompt_data, read_trace
from dllm_bench.report.replay.text import replay_text
from dllm_bench.store.files import write_file
from dllm_bench.store.folder import ITEMS, SAMPLES, TRACES, VERDICTS, RunFolder
from dllm_bench.tasks.base import Item
from dllm_bench.words import option_text

logger = logging.getLogger(__name__)
OWN_KEYS = ("item", "prompt", "html")
MAX_SIDE_BY_SIDE = 6


@dataclass(frozen=True)
class Shown:
    title: str
    prompt: str
    replays: list[Replay]
    output_dir: str
    may_publish: bool


def label_of(names: dict[str, str], changed: dict[str, object], source: str, device: str) -> str:
    shown = {key: value for key, value in changed.items() if key not in IN_OTHER_COLUMNS}
    options = (option_text(key.removeprefix("decoder."), value) for key, value in shown.items())
    return " ".join([names["decoder"], *options]) + f" ({source}, on {device})"


def check_count(count: int) -> None:
    if count > MAX_SIDE_BY_SIDE:
        raise ConfigError(f"show sets at most {MAX_SIDE_BY_SIDE} side by side, not {count}.")


def replay_stored(run: RunFolder, id: str) -> Replay:
    manifest = run.manifest
    if "imported" in manifest:
        raise ConfigError(f"{run.path} is imported, so it has no passes to show. Use `diff`.")
    sample = run.read(SAMPLES)[id]
    source = manifest["config"]["model"]["source"]
    label = label_of(manifest["names"], manifest["changed"], source, sample["device"])
    correct = run.read(VERDICTS).get(id, {}).get("correct")
    try:
        traced = run.read(TRACES).get(id)
        arrays = traced and read_trace(run.path / traced["file"])
    except StorageError as error:
        logger.warning("%s", error)
        arrays = None
    note = ""
    if not arrays:
        from dllm_bench.commands.tracing import trace_stored  # late, because it imports torch

        logger.info("%s has no trace of this item, so it is decoded again.", run.path.name)
        arrays, device = trace_stored(run, id)
        label = label_of(manifest["names"], manifest["changed"], source, device)
        note = "The run has no trace of this item, so it was decoded again. "
    if str(arrays["text"]) != sample["text"]:
        correct = None
        note += (
            "This answer differs from the stored one, which was decoded with another batch, "
            "device or version of the decoder."
        )
    return Replay.of(label, arrays, correct, note.strip())


def show_stored(folders: list[str], overrides: list[str], options: dict[str, str]) -> Shown:
    refused = {*map(key_of, overrides), *options} - {"item", "html", "output_dir"}
    if refused:
        raise ConfigError(
            f"A stored run is shown as it was run, so {min(refused)}= cannot be given."
        )
    check_count(len(folders))
    runs = [one_run(Path(folder)) for folder in folders]
    shared = [set(ItemChanges.between(runs[0], run).ids) for run in runs]
    items = runs[0].read(ITEMS)
    ids = [id for id in items if all(id in answered for answered in shared)]
    if not ids:
        fault = "These runs have no items in common" if runs[1:] else "This run has no answers"
        raise StorageError(f"{fault}, so there is nothing to show.")
    traces = [run.read(TRACES) for run in runs]
    id = options.get("item", max(ids, key=lambda id: sum(id in traced for traced in traces)))
    check_item(id, ids)
    title = f"{runs[0].manifest['names']['task']}, item {id}"
    output_dir = (root_values() | single_values(overrides))["output_dir"]
    replays = [replay_stored(run, id) for run in runs]
    is_public = all(may_publish(run.manifest) for run in runs)
    return Shown(title, items[id]["prompt"], replays, output_dir, is_public)


def verdict_on(spec: RunSpec, item: Item, text: str) -> bool | None:
    """None for a story, whose judge is not called for a mere look."""
    try:
        grader = spec.task.chosen_grader()
        if isinstance(grader, StoryGrader):
            return None
        grader.check()
        return spec.task.grade(item.row, text).correct
    except BenchError as error:
        logger.warning("The answer is not graded: %s", error)
        return None


def show_decoded(overrides: list[str], options: dict[str, str]) -> Shown:
    if "prompt" in options and "item" in options:
        raise ConfigError("Give prompt= or item=, not both.")
    specs = distinct_runs(sweep_points(to_hydra(overrides), other_keys=OWN_KEYS))
    check_count(len(specs))
    first = specs[0]
    item = None
    if "prompt" not in options:
        if any(spec.task != first.task for spec in specs):
            raise ConfigError(
                "These runs differ in their task or its options. Choose one task, or give prompt=."
            )
        limit = first.settings.limit if "item" in options else 1
        items = {i.id: i for i in first.task.select(limit, first.settings.items_seed).items}
        id = options.get("item", next(iter(items)))
        check_item(id, items)
        item = items[id]
    prompt = item.prompt if item else options["prompt"]

    from dllm_bench.commands.tracing import trace_specs  # late, because it imports torch

    replays = []
    for spec, (arrays, device) in zip(
        specs, trace_specs(specs, prompt, item.id if item else None), strict=True
    ):
        correct = verdict_on(spec, item, str(arrays["text"])) if item else None
        changed = dict(spec.changed)
        if any(other.settings.seed != spec.settings.seed for other in specs):
            changed["seed"] = spec.settings.seed
        label = label_of(spec.names, changed, spec.model.source, device)
        replays.append(Replay.of(label, arrays, correct))
    title = f"{first.names['task']}, item {item.id}" if item else "One prompt"
    is_public = item is None or may_publish_task(first.names["task"], first.task.model_dump())
    return Shown(title, prompt, replays, first.settings.output_dir, is_public)


def show(overrides: list[str]) -> int:
    def is_folder(text: str) -> bool:
        return ("=" not in text and not text.startswith("~")) or os.path.exists(text)  # noqa: PTH110

    folders = [text for text in overrides if is_folder(text)]
    # Our own values are taken as typed, since a prompt may hold any sign.
    pairs = (text.partition("=") for text in overrides if text not in folders)
    options = {key: value for key, _, value in pairs if key in OWN_KEYS}
    empty = [key for key, value in options.items() if not value.strip()]
    if empty:
        raise ConfigError(f"{empty[0]}= is empty.")
    if "html" in options and Path(options["html"]).expanduser().is_dir():
        raise ConfigError(f"html={options['html']} is a folder. Name a file, such as show.html.")
    others = [text for text in overrides if text not in folders and key_of(text) not in options]
    shown = show_stored(folders, others, options) if folders else show_decoded(others, options)
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    print(replay_text(shown.prompt, shown.replays, colour), flush=True)
    if not shown.may_publish and "html" not in options:
        logger.info(
            "No page was written beside the report, because this task's text may not be "
            "published. For a page of your own, add html=FILE."
        )
        return 0
    file = Path(options.get("html") or Path(shown.output_dir, "show.html")).expanduser()
    data = prompt_data(shown.title, shown.prompt, shown.replays)
    write_file(file, render_template("show.html", replays=[data]))
    logger.info("Wrote %s", file)
    return 0
