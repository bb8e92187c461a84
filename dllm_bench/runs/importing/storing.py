"""Stores imported answers as a run, which has texts and verdicts but no counts or clocks."""

import re
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from dllm_bench.config.building import to_config
from dllm_bench.config.spec import RunSettings
from dllm_bench.errors import DataError
from dllm_bench.hashing import digest
from dllm_bench.runs.grade import grade_answers
from dllm_bench.runs.importing.rows import AnswerRow
from dllm_bench.runs.judging import BackgroundJudge, judge_service
from dllm_bench.runs.manifest import release, versions
from dllm_bench.runs.verdict_log import Grading, VerdictLog
from dllm_bench.store.folder import FORMAT_VERSION, ITEMS, SAMPLES, RunFolder
from dllm_bench.store.writer import open_run
from dllm_bench.tasks.base import Selection

# The conditions and settings of a decoded run that no file of answers tells.
UNKNOWN_CONDITIONS = ("dtype", "device_type", "kernels", "gen_length", "stop_at_eos")
UNKNOWN_SETTINGS = ("gen_length", "stop_at_eos", "batch_size", "trace_items")
LONGEST_NAME = 120  # of the folder, before its hash


@dataclass(frozen=True)
class ImportedRun:
    names: dict[str, str]  # the user's name for the answers stands in the decoder's place
    grading: Grading
    settings: RunSettings
    selection: Selection
    file: Path
    answers: dict[str, AnswerRow]  # by their items' ids

    @cached_property
    def identity(self) -> dict[str, Any]:
        settings = self.settings
        conditions: dict[str, Any] = {
            **{group: self.names[group] for group in ("model", "task", "protocol")},
            "model_revision": "imported",
            "task_options": {},
            "data_hash": self.selection.data_hash,
            **dict.fromkeys(UNKNOWN_CONDITIONS),
            "seed": settings.seed,
        }
        if settings.items_seed != settings.seed:
            conditions["data_seed"] = settings.items_seed
        return {
            "conditions": conditions,
            "decoder": self.names["decoder"],
            "decoder_options": {},
            "decoder_version": None,
            "decoder_code": None,
            "routers": {},
            "timed": False,
        }

    @property
    def path(self) -> Path:
        parts = [self.names[group] for group in ("model", "decoder", "task")]
        readable = re.sub(r"[^\w.-]", "_", "-".join(parts), flags=re.ASCII)[-LONGEST_NAME:]
        name = f"{readable.lstrip('.')}-seed{self.settings.seed}-{digest(self.identity)[:12]}"
        return Path(self.settings.output_dir).expanduser() / name

    def check_against_stored(self) -> None:
        """A further file under the same name adds its answers, and never replaces one."""
        stored = RunFolder(self.path).read(SAMPLES)
        changed = [
            id
            for id, row in self.answers.items()
            if id in stored and stored[id]["text"] != row.response
        ]
        if changed:
            raise DataError(
                f"{self.answers[changed[0]].where}: {self.path} already has another answer to item "
                f"{changed[0]}. Give another name=, or another seed= for a further sample, or "
                "delete that folder."
            )

    def store(self, judge: BackgroundJudge) -> None:
        """A judge's service grades in the background. Any other grader is done on return."""
        with open_run(self.path) as writer:
            self.check_against_stored()
            samples = writer.folder.read(SAMPLES)
            for id, row in self.answers.items():
                samples[id] = {
                    "id": id,
                    "text": row.response,
                    "prompt_hash": None,
                    "release": release(),
                }
            items = {item.id: asdict(item) for item in self.selection.items if item.id in samples}
            writer.rewrite(ITEMS, (items | writer.folder.read(ITEMS)).values())
            writer.rewrite(SAMPLES, samples.values())
            writer.write_manifest(self._manifest(writer.stored_manifest()))
            log = VerdictLog(writer, self.grading)
            if judge_service(self.grading.task) and not self.grading.task.chosen_grader().missing():
                judge.submit(log, log.missing())
            else:
                grade_answers(log, log.missing())

    def _manifest(self, stored: dict[str, Any] | None) -> dict[str, Any]:
        files = [*stored["imported"]["files"], self.file.name] if stored else [self.file.name]
        settings = self.settings.model_dump(mode="json") | dict.fromkeys(UNKNOWN_SETTINGS)
        now = datetime.now(UTC).isoformat(timespec="microseconds")
        return {
            "format_version": FORMAT_VERSION,
            "created": stored["created"] if stored else now,
            "names": self.names,
            "imported": {"files": sorted(set(files)), "task_items": len(self.selection.items)},
            "data_hash": self.selection.data_hash,
            "data_revision": self.selection.revision,
            "identity": self.identity,
            "versions": versions(),
            "hardware": {"device": ""},
            "display": {"label": f"{self.names['decoder']} (imported)"},
            "changed": self.grading.changed,
            "config": {
                "model": {"source": self.names["model"]},
                "decoder": {},
                "task": to_config(self.grading.task),
                **settings,
            },
        }
