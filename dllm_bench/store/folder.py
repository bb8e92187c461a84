"""Reads a run from disk. docs/runs.md describes the format."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from pathlib import Path
from typing import Any

from dllm_bench.errors import DamagedRunError, StorageError, first_line
from dllm_bench.hashing import digest
from dllm_bench.store.jsonl import Line, read_lines
from dllm_bench.store.migration import upgraded_error, upgraded_manifest, upgraded_sample

FORMAT_VERSION = 2
MANIFEST = "run.json"
ITEMS = "items.jsonl"
SAMPLES = "samples.jsonl"
VERDICTS = "verdicts.jsonl"
ERRORS = "errors.jsonl"
TRACES = "traces.jsonl"
TIMINGS = "timings.jsonl"  # of stored items that were timed again, in turn with another run
UPGRADES = {SAMPLES: upgraded_sample, TIMINGS: upgraded_sample, ERRORS: upgraded_error}
MANIFEST_KEYS = ("created", "names", "identity", "config", "changed", "versions", "hardware")


def without_tokens(sample: Line) -> Line:
    """A hash of the answer's tokens takes the place of the canvas's ids, if the line has them."""
    ids = sample.get("token_ids")
    answer_hash = digest(ids[: sample["answer_tokens"]])[:16] if ids else None
    return sample | {"token_ids": None, "answer_hash": answer_hash}


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @cached_property
    def manifest(self) -> dict[str, Any]:
        file = self.path / MANIFEST
        try:
            manifest = json.loads(file.read_bytes())
            if manifest["format_version"] == 1:
                manifest = upgraded_manifest(manifest)
            version = manifest["format_version"]
            if version == FORMAT_VERSION:
                itemgetter(*MANIFEST_KEYS)(manifest)
        except OSError as error:
            raise StorageError(f"{file} is not a readable run ({first_line(error)}).") from None
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise DamagedRunError(
                f"{file} is damaged ({first_line(error)}). The command that made the run repairs "
                "it, and keeps its samples."
            ) from None
        if version != FORMAT_VERSION:
            raise StorageError(
                f"{file} has format version {version}; this release reads {FORMAT_VERSION}. "
                "Upgrade dllm-bench."
            )
        return manifest

    def lines(self, log: str) -> Iterator[Line]:
        lines = read_lines(self.path / log)
        upgrade = UPGRADES.get(log)
        return map(upgrade, lines) if upgrade else lines

    def read(self, log: str) -> dict[str, Line]:
        """A log's lines by item id; a later line replaces an earlier one."""
        return {line["id"]: line for line in self.lines(log)}

    def turns(self) -> dict[str, dict[str | None, Line]]:
        """Each item's timings by their `timing_id`, oldest first, as samples without token ids."""
        samples = {line["id"]: without_tokens(line) for line in self.lines(SAMPLES)}
        turns = {id: {sample.get("timing_id"): sample} for id, sample in samples.items()}
        for line in self.lines(TIMINGS):
            sample = samples.get(line["id"])
            if sample and sample["prompt_hash"] == line["prompt_hash"]:
                answer = {"text": sample["text"], "token_ids": None}
                turns[line["id"]][line["timing_id"]] = line | answer
        return turns


def find_runs(root: Path) -> list[RunFolder]:
    """The runs in `root` and below it; an error if there is none."""
    if not root.is_dir():
        raise StorageError(f"{root} is not a folder.")
    runs = [RunFolder(file.parent) for file in sorted(root.rglob(MANIFEST))]
    if not runs:
        raise StorageError(f"{root} holds no runs.")
    return runs
