"""Reads an answer that is a list, which may name alternatives or be one answer itself."""

import json
from typing import Any, Literal

from dllm_bench.tasks.values import is_blank, parsed, text_of

ListAnswers = Literal["any", "text"]


def holds_texts(value: Any) -> bool:
    """Whether it is a list with text in it, or holds one as SQuAD's and TriviaQA's answers do."""
    if isinstance(value, dict):
        return any(map(holds_texts, value.values()))
    return isinstance(value, list) and any(isinstance(member, str) for member in value)


def answer_text(answer: Any, reading: ListAnswers | None) -> str:
    """The answer as a row stores it. A list is refused unless the user says how to read it."""
    is_collection = isinstance(answer, list | dict)
    text = json.dumps(answer, ensure_ascii=False) if is_collection else text_of(answer)
    if reading is None and (is_collection or holds_texts(parsed(answer))):
        raise ValueError(
            f"its answer {text[:60]} should be text, and is a list. Pass task.list_answers=any if "
            "each of its members is right, or task.list_answers=text if the list is the answer"
        )
    return text


def aliases(answer: Any) -> list[str]:
    """Each member of a list, or else the one answer."""
    value = parsed(answer)
    if isinstance(value, dict) and holds_texts(value):
        raise ValueError(f"its answer {text_of(answer)[:60]} should be a plain list")
    members = value if isinstance(value, list) else [answer]
    found = [text_of(member).strip() for member in members if not is_blank(member)]
    if not found:
        raise ValueError("its answer is an empty list")
    return found
