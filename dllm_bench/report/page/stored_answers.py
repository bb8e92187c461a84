"""What the page says about one stored answer: its text, its verdict, and what it cost."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dllm_bench.errors import StorageError
from dllm_bench.metrics.scores import CORRECT
from dllm_bench.report.privacy import may_publish
from dllm_bench.store.folder import ERRORS, ITEMS, VERDICTS, RunFolder
from dllm_bench.store.jsonl import Line

# Where an item's row keeps what a right answer must be, or must pass, with the likeliest first.
EXPECTED_KEYS = ("answer", "target", "test_list", "test", "solution")


@dataclass(frozen=True)
class Answer:
    id: str
    seed: int
    decoder: str
    score: float | None  # None if it was not graded; a verdict is 100 or 0
    is_timed: bool  # in a batch, `seconds` is only a share of the batch's time
    passes: int | None = None  # None if decoding failed
    seconds: float | None = None
    prompt: str = ""
    expected: str = ""
    text: str | None = None  # None if decoding failed, or if the text may not be published
    extracted: str | None = None
    detail: str = ""  # the grader's
    error: str = ""
    is_withheld: bool = False

    def without_text(self) -> "Answer":
        """A grader's detail and an error's message may quote the item, so they go too."""
        error = "It ended in an error." if self.error else ""
        bare = Answer(self.id, self.seed, self.decoder, self.score, self.is_timed, self.passes)
        return replace(bare, seconds=self.seconds, error=error, is_withheld=True)


def readable(value: Any) -> str:
    if isinstance(value, list):
        return "\n".join(map(readable, value))
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def expected_answer(row: Line, verdict: Line) -> str:
    """The grader's own word, or else what the item's row holds."""
    if verdict.get("expected"):
        return str(verdict["expected"])
    is_of_lm_eval = isinstance(row.get("doc"), dict)
    values = row["doc"] if is_of_lm_eval else row
    key = next((key for key in EXPECTED_KEYS if values.get(key) is not None), None)
    if key is None:
        return ""
    text = readable(values[key])
    if key == "answer":
        text = text.rpartition("####")[2]  # GSM8K gives its working first
    return text.strip()


def score_of(verdict: Line, score: str) -> float | None:
    if score != CORRECT:
        return verdict.get("scores", {}).get(score)
    return None if verdict.get(CORRECT) is None else 100.0 * verdict[CORRECT]


def answers_of_run(run: RunFolder, score: str) -> list[Answer]:
    """An answer for each item that was tried, in the task's seeded order."""
    items, verdicts, errors = map(run.read, (ITEMS, VERDICTS, ERRORS))
    # An answer that was timed again is shown with its last timing.
    samples = {id: [*timings.values()][-1] for id, timings in run.turns().items()}
    answers = []
    for id in items | samples:
        item = items.get(id, {})
        verdict = verdicts.get(id, {})
        answer = Answer(
            id,
            run.manifest["config"]["seed"],
            run.manifest["names"]["decoder"],
            score_of(verdict, score),
            run.manifest["identity"]["timed"],
            prompt=item.get("prompt", ""),
            expected=expected_answer(item.get("row", {}), verdict),
        )
        if id in samples:
            answers.append(decoded(answer, samples[id], verdict))
        elif id in errors:
            answers.append(failed(answer, errors[id]))
    if may_publish(run.manifest):
        return answers
    return [answer.without_text() for answer in answers]


def decoded(answer: Answer, sample: Line, verdict: Line) -> Answer:
    return replace(
        answer,
        passes=sample.get("passes"),
        seconds=sample.get("seconds"),
        text=sample["text"],
        extracted=verdict.get("extracted"),
        detail=verdict.get("detail", ""),
        error=f"The grader failed: {verdict['error']}" if "error" in verdict else "",
    )


def failed(answer: Answer, error: Line) -> Answer:
    message = error.get("error", "")
    if error["by_decoder"]:
        return replace(
            answer, score=0, error=f"The decoder failed, so the item counts as wrong.\n{message}"
        )
    return replace(answer, score=None, error=f"Decoding failed: {message}")


def read_answers(runs: tuple[Path, ...], score: str) -> dict[str, Answer]:
    """By SEED/ID, as the runs of several seeds are pooled."""
    answers: dict[str, Answer] = {}
    for run in map(RunFolder, runs):
        try:
            for answer in answers_of_run(run, score):
                answers[f"{answer.seed}/{answer.id}"] = answer
        except StorageError:
            continue  # a baseline that has not begun, or that the report has left out and named
    return answers
