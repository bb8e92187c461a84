"""Grades stored answers. Verdicts have their own file, so an answer is never rewritten."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from threading import Event

from dllm_bench.errors import BenchError, first_line
from dllm_bench.graders.base import Row
from dllm_bench.graders.judge_pace import PostponedError
from dllm_bench.progress import Progress
from dllm_bench.runs.verdict_log import VerdictLog
from dllm_bench.store.jsonl import Line
from dllm_bench.tasks.base import Task


def verdict_or_error(task: Task, row: Row, text: str) -> Line:
    try:
        return asdict(task.grade(row, text))
    except PostponedError:
        raise
    except Exception as error:  # one answer's fault must not cost the others their verdicts
        return {"error": str(error) if isinstance(error, BenchError) else first_line(error)}


def grade_answers(log: VerdictLog, ids: list[str], stop: Event | None = None) -> None:
    """Grades these answers here and now, and settles the log."""
    task = log.grading.task
    grader = task.chosen_grader()

    def grade(id: str) -> Line:
        return log.stamps[id] | verdict_or_error(task, *log.answers[id])

    log.settle()
    if not ids or grader.missing():
        return
    pool = ThreadPoolExecutor(grader.concurrency)
    try:
        with Progress("  grading", len(ids), is_minor=True) as progress:
            for verdict in pool.map(grade, ids):
                log.add(verdict)
                if "error" in verdict:
                    progress.warn_once(verdict["id"], f"not graded. {verdict['error']}")
                progress.advance()
                if stop and stop.is_set():
                    break
    finally:
        pool.shutdown(cancel_futures=True)
    log.settle()
