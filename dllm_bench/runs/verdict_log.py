"""A run's verdicts: those in force, which one grading gave, and those of every other grading.

A grading is all that decides a verdict besides the item and the answer. A new one collects its
verdicts in the history, and comes into force only when it has one for every answer that had one.
So an error, a missing key or an interruption never costs a verdict, or mixes two graders.
"""

from dataclasses import dataclass
from typing import Any

from dllm_bench.config.building import to_config
from dllm_bench.errors import GradingError
from dllm_bench.graders.story import StoryGrader
from dllm_bench.hashing import digest
from dllm_bench.store.folder import ITEMS, SAMPLES, VERDICTS
from dllm_bench.store.jsonl import Line
from dllm_bench.store.migration import upgraded_verdict
from dllm_bench.store.writer import RunWriter
from dllm_bench.tasks.base import Task
from dllm_bench.user_code import code_hash

HISTORY = "verdict_history.jsonl"


@dataclass(frozen=True)
class Grading:
    task: Task
    changed: dict[str, Any]  # as in run.json, which tables read the options from

    def settings(self) -> dict[str, Any]:
        """The task's grading options, and any code that differs from the shipped code."""
        hashes = {
            "code": code_hash(type(self.task)),
            "grader_code": code_hash(type(self.task.chosen_grader())),
        }
        return self.task.grading_settings() | {key: code for key, code in hashes.items() if code}

    def stamp(self) -> Line:
        grader = self.task.chosen_grader()
        settings = self.settings()
        settings.pop("allow_unsandboxed", None)  # a verdict holds under any sandbox
        if not isinstance(grader, StoryGrader):
            settings.pop("judge", None)
        return {
            "grader": grader.name,
            "grader_version": grader.version,
            "grading": digest(grader.name, grader.version, settings)[:16],
        }


def write_grading_options(
    run: RunWriter, task: Task, config: dict[str, Any], changed: dict[str, Any]
) -> None:
    """Gives run.json the values that `config` and `changed` have for the task's grading options."""
    manifest = run.folder.manifest
    options = {option: config[option] for option in task.grading_options if option in config}
    keys = {f"task.{option}" for option in task.grading_options}
    others = {key: value for key, value in manifest["changed"].items() if key not in keys}
    updated = manifest | {
        "config": manifest["config"] | {"task": manifest["config"]["task"] | options},
        "changed": others | {key: value for key, value in changed.items() if key in keys},
    }
    if updated != manifest:
        run.write_manifest(updated)


def key_of(verdict: Line) -> tuple[Any, ...]:
    return tuple(verdict.get(name) for name in ("id", "grader", "grader_version", "grading", "of"))


class VerdictLog:
    """A locked run's verdicts, as one grading sees them."""

    def __init__(self, run: RunWriter, grading: Grading) -> None:
        self.run = run
        self.grading = grading
        samples = run.folder.read(SAMPLES)
        # Each answer with its item's row, in the items' seeded order.
        self.answers = {
            id: (item["row"], samples[id]["text"])
            for id, item in run.folder.read(ITEMS).items()
            if id in samples
        }
        stamp = grading.stamp()
        self.stamps = {
            id: {"id": id, **stamp, "of": digest(*answer)[:16]}
            for id, answer in self.answers.items()
        }
        self._settings = grading.settings()
        self._refused: dict[str, str] = {}  # the errors that would have replaced a verdict
        self._errors: dict[str, Line] = {}
        self._others: dict[str, Line] = {}  # the verdicts of another grading that are in force
        self.verdicts: dict[str, Line] = {}
        for line in map(self._upgraded, run.folder.lines(HISTORY)):
            if self._has_our_stamp(line):
                self._keep(line)
        for line in map(self._upgraded, run.folder.read(VERDICTS).values()):
            if self._has_our_stamp(line):
                self._keep(line)
            elif "error" not in line and self._is_of_stored_answer(line):
                self._others[line["id"]] = line

    @property
    def is_in_force(self) -> bool:
        return not self._others

    @property
    def grader_in_force(self) -> str:
        line = next(iter((self._others or self.stamps).values()))
        return f"{line['grader']} v{line['grader_version']}"

    def missing(self) -> list[str]:
        return [id for id in self.answers if id not in self.verdicts]

    def forget_errors(self) -> None:
        self._errors.clear()

    def add(self, line: Line) -> None:
        """Stores a verdict or an error of this grading."""
        id = line["id"]
        if "error" in line and (id in self.verdicts or id in self._others):
            self._refused[id] = line["error"]
            return
        if self._has_our_stamp(line):  # the answer may have been decoded again since
            self._keep(line)
        if self.is_in_force:
            self.run.append(VERDICTS, line)
        elif "error" not in line:
            self.run.append(HISTORY, line)

    def settle(self) -> None:
        """Puts this grading in force, if it is ready. Raises if errors have kept older verdicts."""
        if self._others.keys() <= self.verdicts.keys():
            self._put_in_force()
        if self._refused:
            raise GradingError(
                f"Grading failed on {len(self._refused)} of {len(self.answers)} answers, so the "
                f"stored verdicts of {self.grader_in_force} stay in force. The first error was: "
                f"{next(iter(self._refused.values()))}"
            )

    def _put_in_force(self) -> None:
        by_id = self._errors | self.verdicts
        lines = [by_id[id] for id in self.answers if id in by_id]
        stored = list(self.run.folder.lines(VERDICTS))
        if lines != stored:
            upgraded = map(self._upgraded, stored)
            leaving = [
                line for line in upgraded if "error" not in line and not self._has_our_stamp(line)
            ]
            if leaving:
                history = [*self.run.folder.lines(HISTORY), *leaving]
                self.run.rewrite(HISTORY, {key_of(line): line for line in history}.values())
            self.run.rewrite(VERDICTS, lines)
        self._others.clear()
        task = self.grading.task
        write_grading_options(self.run, task, to_config(task), self.grading.changed)

    def _keep(self, line: Line) -> None:
        kept = self._errors if "error" in line else self.verdicts
        kept[line["id"]] = line

    def _has_our_stamp(self, line: Line) -> bool:
        return line["id"] in self.stamps and key_of(line) == key_of(self.stamps[line["id"]])

    def _is_of_stored_answer(self, line: Line) -> bool:
        """A line that could not be upgraded does not say, so it is taken to be."""
        stamp = self.stamps.get(line["id"])
        return stamp is not None and ("grading" not in line or line.get("of") == stamp["of"])

    def _upgraded(self, line: Line) -> Line:
        id = line["id"]
        if id not in self.stamps:
            return line
        row, text = self.answers[id]
        return upgraded_verdict(line, self.stamps[id], self._settings, row, text)
