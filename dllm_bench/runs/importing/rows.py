"""Reads another code base's answers: which column holds the response, and which name the item."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dllm_bench.errors import DataError, unknown
from dllm_bench.graders.base import Row
from dllm_bench.options import Options
from dllm_bench.tasks.chats import is_turn
from dllm_bench.tasks.damage import check_characters
from dllm_bench.tasks.files import Record, errors_at, read_file
from dllm_bench.tasks.values import by_column_name, column_name, is_blank, parsed, text_of

QUESTION_NAMES = ("question", "problem", "prompt", "instruction", "input", "puzzle", "text")
KEY_NAMES = {
    "id": ("id", "task_id", "item_id"),
    "index": ("index", "idx", "doc_id"),
    "question": QUESTION_NAMES,
}
# `answer` and `solution` are left out, because they more often hold the right answer.
RESPONSE_NAMES = (
    *("response", "generation", "completion", "output", "prediction", "generated_text"),
    *("model_response", "model_output", "model_answer", "resps"),
)


class FileOptions(Options):
    """A column that names the item is then the only one that does."""

    id_column: str | None = None
    index_column: str | None = None
    question_column: str | None = None
    response_column: str | None = None
    encoding: str | None = None

    def key_names(self) -> dict[str, tuple[str, ...]]:
        given = {key: getattr(self, f"{key}_column") for key in KEY_NAMES}
        return {key: (column_name(name),) for key, name in given.items() if name} or KEY_NAMES


@dataclass(frozen=True)
class AnswerRow:
    where: str
    keys: dict[str, tuple[str, str]]  # the column and value of its id, index and question
    response: str


def first_filled(row: Row, names: tuple[str, ...]) -> str | None:
    return next((name for name in names if not is_blank(row.get(name))), None)


def question_in(row: Row) -> str | None:
    """The question of a data set's row, which may be wrapped as one of lm-eval's."""
    doc = parsed(row.get("doc"))
    values = by_column_name(doc) if isinstance(doc, dict) else row
    name = first_filled(values, QUESTION_NAMES)
    return values[name] if name and isinstance(values[name], str) else None


def response_column(path: Path, records: list[Record], given: str | None) -> str:
    columns = list(dict.fromkeys(name for record in records for name in record.values))
    if given:
        if column_name(given) not in columns:
            raise unknown("response_column", given, columns)
        return column_name(given)
    found = [name for name in columns if name in RESPONSE_NAMES]
    if not found and "text" in columns:  # as in our own samples.jsonl
        return "text"
    if len(found) != 1:
        raise DataError(
            f"{path} has the columns {', '.join(columns)}. Say which holds the model's responses "
            "with response_column=."
        )
    return found[0]


def response_text(value: Any) -> str:
    """lm-eval wraps a response in two lists."""
    while isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, list):
        raise ValueError(
            f"it holds {len(value)} values where one response should be. Import each sample with "
            "a seed= of its own; likelihoods cannot be graded"
        )
    text = "" if is_blank(value) else text_of(value)
    check_characters(text)
    return text


def key_text(value: Any) -> str:
    """A prompt may be a chat, whose last turn is then the question."""
    if isinstance(value, list) and value and is_turn(value[-1]):
        value = value[-1].get("content")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return text_of(value).strip()


def answer_row(record: Record, names: dict[str, tuple[str, ...]], response: str) -> AnswerRow:
    values = record.values
    if response not in values:
        raise ValueError(f"it has no {response}")
    others = {name: value for name, value in values.items() if name != response}
    columns = {key: first_filled(others, names[key]) for key in names}
    keys = {key: (name, key_text(values[name])) for key, name in columns.items() if name}
    if not keys:
        raise ValueError("it has no id, index or question")
    return AnswerRow(record.where, keys, response_text(values[response]))


def logged_samples(
    records: list[Record], rows: list[AnswerRow], by_question: bool
) -> list[AnswerRow]:
    """lm-eval logs an answer once for each filter, and numbers the items of each subtask from 0."""
    first_filters: dict[tuple[str, str], Any] = {}
    kept = []
    for record, row in zip(records, rows, strict=True):
        filter = record.values.get("filter")
        answer = (str(record.values.get("doc_id")), row.response)
        is_repeat = first_filters.setdefault(answer, filter) != filter
        if is_repeat:
            continue
        question = question_in(record.values) if by_question else None
        kept.append(replace(row, keys={"question": ("doc", question)}) if question else row)
    return kept


def read_answers(path: Path, options: FileOptions) -> list[AnswerRow]:
    names = options.key_names()
    any_key = tuple(name for key in names for name in names[key])
    try:
        records = read_file(path, (any_key,), options.encoding, keeps_spaces=True)
    except DataError as error:
        raise DataError(str(error).replace("task.encoding=", "encoding=")) from None
    response = response_column(path, records, options.response_column)
    rows = []
    for record in records:
        with errors_at(record.where):
            rows.append(answer_row(record, names, response))
    if "resps" in records[0].values:
        return logged_samples(records, rows, by_question=names == KEY_NAMES)
    return rows
