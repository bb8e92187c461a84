"""Grades a stored run again, without its model."""

from typing import Any

from dllm_bench.config.building import to_config
from dllm_bench.config.values import Values
from dllm_bench.errors import BenchError, GradingError
from dllm_bench.graders.story import CRITERIA, StoryGrader
from dllm_bench.runs.grade import grade_answers
from dllm_bench.runs.judging import BackgroundJudge, judge_service
from dllm_bench.runs.stored_task import UntrustedRunError, configured_task, task_for
from dllm_bench.runs.verdict_log import HISTORY, Grading, VerdictLog
from dllm_bench.store.folder import VERDICTS, RunFolder
from dllm_bench.store.writer import RESERVE, open_run
from dllm_bench.tasks.base import Task


def changed_for(run: RunFolder, task: Task) -> dict[str, Any]:
    """The run's `changed`, with the grading options that this task has changed since."""
    changed = dict(run.manifest["changed"])
    stored = run.manifest["config"]["task"]
    config = to_config(task)
    for option in task.grading_options & type(task).model_fields.keys() - {"judge"}:
        default = type(task).model_fields[option].get_default(call_default_factory=True)
        if config[option] == stored.get(option, default):
            continue
        changed[f"task.{option}"] = config[option]
        if config[option] == configured_task(run).get(option, default):
            del changed[f"task.{option}"]
    return changed


def to_grade(log: VerdictLog) -> list[str]:
    """The grading in force is done again, except that a judge is never paid twice for a score."""
    if not log.is_in_force:
        return log.missing()
    if not isinstance(log.grading.task.chosen_grader(), StoryGrader):
        return list(log.answers)
    unscored = [id for id, verdict in log.verdicts.items() if CRITERIA[0] not in verdict["scores"]]
    return log.missing() or unscored


class Regrading:
    """Making one checks the options, and changes nothing."""

    def __init__(self, run: RunFolder, overrides: Values) -> None:
        self.run = run
        for name in (VERDICTS, HISTORY, RESERVE, ".lock"):
            if (run.path / name).is_symlink():
                raise UntrustedRunError(f"Its {name} is a link, so grading would write elsewhere.")
        task, self._unknown_judge = task_for(run, overrides)
        self._grading = Grading(task, changed_for(run, task))

    def start(self, judge: BackgroundJudge) -> None:
        """A judge's service goes on in the background. Any other grader is done on return."""
        task = self._grading.task
        with open_run(self.run.path) as writer:
            log = VerdictLog(writer, self._grading)
            ids = to_grade(log)
            obstacle = self._obstacle() if ids else None
            if obstacle and log.missing():
                raise obstacle
            if obstacle or not ids:
                log.settle()
            elif judge_service(task):
                judge.submit(log, ids)
            else:
                grade_answers(log, ids)

    def _obstacle(self) -> BenchError | None:
        """What the user has yet to supply. Raises if the grader cannot work here at all."""
        if self._unknown_judge:
            return self._unknown_judge
        grader = self._grading.task.chosen_grader()
        grader.check()
        lack = grader.missing()
        return GradingError(f"{lack[0].upper()}{lack[1:]}.") if lack else None
