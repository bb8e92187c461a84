"""Chooses the columns of a user's file that hold the prompt and the answer."""

from collections.abc import Iterator

from dllm_bench.errors import DataError
from dllm_bench.tasks.base import template_variables
from dllm_bench.tasks.chats import CHAT_NAMES, Chat, read_chat
from dllm_bench.tasks.files import Record, errors_at
from dllm_bench.tasks.values import is_blank

PROMPT_NAMES = ("prompt", "question", "problem", "instruction", "input", "text")
ANSWER_NAMES = ("answer", "test_list", "tests", "target", "output", "label", "gold")
# These count only in a file that has none of the names above.
RARER_ANSWER_NAMES = ("answerkey", "answer_key", "correct_answer", "ideal")


def template_advice(columns: list[str]) -> str:
    """An override that puts these columns into the prompt, quoted for a shell."""
    template = " ".join("{{ " + column + " }}" for column in columns)
    return f"'task.prompt=\"{template}\"'"


def filled(records: list[Record], names: tuple[str, ...]) -> dict[str, Record]:
    """Those of `names` that the file fills, each with the first record that does."""
    found = {}
    for name in names:
        for record in records:
            if not is_blank(record.values.get(name)):
                found[name] = record
                break
    return found


def choose_column(records: list[Record], names: tuple[str, ...], option: str) -> str | None:
    """Pick `names[0]` if the file fills it, or else the only one of `names` that it fills."""
    first_use = filled(records, names)
    found = list(first_use)
    if len(found) > 1 and found[0] != names[0]:
        cure = f"choose with task.{option}="
        if names[0] == PROMPT_NAMES[0]:
            cure = f"use both with {template_advice(found)}, or choose one with task.{option}="
        both = " and ".join(found[:2])
        raise DataError(f"{first_use[found[1]].where}: the file has both {both}; {cure}.")
    return found[0] if found else None


def template_columns(template: str) -> tuple[str, ...]:
    """The columns that a template names, in its order."""
    names = template_variables(template) - {"prompt", "shots"}
    return tuple(sorted(names, key=lambda name: (template.find(name), name)))


def choose_prompt_column(records: list[Record], template: str) -> str:
    """Where the file leaves it open, the columns that the template names decide."""
    usual = list(filled(records, PROMPT_NAMES))
    named = list(filled(records, template_columns(template)))
    uses_prompt = "prompt" in template_variables(template)
    if len(usual) > 1 and usual[0] != "prompt":
        if uses_prompt:
            others = [name for name in usual if name not in named]
            if len(others) == 1:
                return others[0]
        elif named:
            return next((name for name in usual if name in named), named[-1])
    column = choose_column(records, PROMPT_NAMES, "prompt_column")
    column = column or choose_column(records, CHAT_NAMES, "prompt_column")
    if column is None and named and not uses_prompt:
        return named[-1]
    return column or "prompt"


def chats_in(records: list[Record], column: str) -> Iterator[Chat | None]:
    for record in records:
        with errors_at(record.where):
            chat = read_chat(record.values.get(column))
        yield chat


def choose_answer_column(
    records: list[Record], prompt_column: str, template: str, rarer_names: tuple[str, ...]
) -> str | None:
    """None in a file of prompts alone."""
    if any("answer" in record.values for record in records):
        return "answer"
    for names in (ANSWER_NAMES, rarer_names):
        column = choose_column(records, names, "answer_column")
        if column:
            return column
    column = choose_column(records, CHAT_NAMES, "answer_column") or prompt_column
    if any(chat and chat.reply for chat in chats_in(records, column)):
        return column
    # Another column may hold answers under an unknown name, so ask the user for `answer`.
    prompt_columns = {prompt_column, "id", *template_columns(template)}
    has_only_prompts = all(record.values.keys() <= prompt_columns for record in records)
    return None if has_only_prompts else "answer"
