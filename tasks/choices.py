"""Reads the options of a user's multiple-choice item, and which of them its answer names."""

import re
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any, Literal, get_args

from dllm_bench.graders.base import Row
from dllm_bench.graders.text import canonical
from dllm_bench.tasks.values import by_column_name, is_blank, parsed, text_of

AnswerFormat = Literal["letter", "text", "index_from_0", "index_from_1"]
ANSWER_FORMATS: tuple[AnswerFormat, ...] = get_args(AnswerFormat)
ANSWER_CUE = re.compile(r"\s*\n(?:Answer|A):\s*$")
LIST_COLUMN = re.compile(
    r"(?:answer_?|mc_|multiple_)?(?:choices|options)(?:_list)?|endings|alternatives|candidates"
    r"|(?:possible_)?answers"
)
OPTION_COLUMN = re.compile(
    r"((?:answer_?)?(?:option|opt|op|choice|answer|ans|alternative|ending|sol|response)?)"
    r"[_.#]*[(\[]?([a-z]|\d\d?)[)\].:]?(?:_text|_option|_choice)?"
)
LETTER = re.compile(r"\(?([A-Za-z])[.)]?")
LABELLED = re.compile(r"(?i:option |choice )?\(?([A-Za-z]|\d\d?)(?:[.):]\s*(.*))?", re.DOTALL)


@dataclass(frozen=True)
class Choices:
    texts: list[str]
    labels: list[str]  # the file's own, such as a or 1; empty for a plain list
    columns: frozenset[str]

    @property
    def by_letter(self) -> dict[str, str]:
        return dict(zip(ascii_uppercase, self.texts, strict=False))


def split_cell(cell: str) -> list[str]:
    if re.match(r"\(?[Aa] ?[.):]", cell):
        parts = [cell]
        for letter in ascii_uppercase[1:]:
            label = letter if "A" in cell[:2] else letter.lower()
            pieces = re.split(rf"[,;|]?\s+(?=\(?{label} ?[.):])", parts[-1], maxsplit=1)
            if len(pieces) == 1:
                break
            parts[-1:] = pieces
        if len(parts) > 1:
            return parts
    for separator in "\n|;":
        if separator in cell and not cell.startswith(("[", "{")):
            return cell.split(separator)
    raise ValueError(
        f'its options {cell!r:.60} cannot be told apart. Write them as a list, ["one", "two"]'
    )


def labelled_values(value: Any) -> tuple[list[Any], list[Any]]:
    """The labels, if there are any, and the options of one column."""
    value = parsed(value)
    if isinstance(value, str):
        return [], split_cell(value.strip())
    if isinstance(value, dict):
        if isinstance(value.get("text"), list):  # as in ARC
            return value.get("label") or [], value["text"]
        found = [OPTION_COLUMN.fullmatch(name) for name in by_column_name(value)]
        if all(found):
            return [match[2] for match in found if match], list(value.values())
    elif isinstance(value, list):
        if not any(isinstance(option, dict | list) for option in value):
            return [], value
        if all(isinstance(option, dict) and "text" in option for option in value):
            labels = [option.get("label", option.get("key")) for option in value]
            return [] if None in labels else labels, [option["text"] for option in value]
    raise ValueError(f"its options {value!r:.60} should be a list, or a dictionary by letter")


def option_columns(row: Row) -> dict[str, str]:
    """Map labels to the columns that share a prefix and count from A, 0 or 1."""
    groups: dict[tuple[str, bool], dict[str, str]] = {}
    for name in row:
        found = OPTION_COLUMN.fullmatch(name)
        if found:
            groups.setdefault((found[1], found[2].isdigit()), {})[found[2]] = name
    for (_, is_numbered), group in sorted(groups.items(), reverse=True):
        labels = list("abcdefghijklmnop")
        if is_numbered:
            first = 0 if "0" in group else 1
            labels = [str(number) for number in range(first, 27)]
        if labels[0] in group and labels[1] in group:
            # A distant label such as x is not an option. One skipped label is an empty option.
            last = 1
            while {*labels[last + 1 : last + 3]} & {*group}:
                last += 1
            return {label: group.get(label, "") for label in labels[: last + 1]}
    return {}


def without_letters(texts: list[str]) -> list[str]:
    """Takes `A.`, `B.` and so on off the options, if each begins with its own letter."""
    bare = [
        re.fullmatch(rf"(?is)\s*\(?{letter} ?[.):]\s*(.+)", text)
        for letter, text in zip(ascii_uppercase, texts, strict=False)
    ]
    return [match[1] for match in bare if match] if all(bare) else texts


def read_choices(row: Row) -> Choices | None:
    """None if the row has no options; ValueError if they are unusable."""
    lists = [name for name in row if LIST_COLUMN.fullmatch(name) and not is_blank(row[name])]
    columns = option_columns(row)
    if columns:
        labels = list(columns)
        values = [row.get(name) for name in columns.values()]
    elif lists:
        # A column `answers` may hold something else, so any other list is preferred to it.
        column = next((name for name in lists if name != "answers"), "answers")
        labels, values = labelled_values(row[column])
    else:
        return None
    labels = [str(label).upper() for label in labels]
    if len(labels) == len(values) and not all(label.isdigit() for label in labels):
        values = [value for _, value in sorted(zip(labels, values, strict=True), key=str)]
        labels = sorted(labels)
    elif len(labels) == len(values):
        values = [values[labels.index(label)] for label in sorted(labels, key=int)]
        labels = sorted(labels, key=int)
    texts = ["" if is_blank(value) else text_of(value).strip() for value in values]
    while texts and not texts[-1]:  # an item with fewer options than the table has columns
        texts.pop()
    if not 2 <= len(texts) <= len(ascii_uppercase):
        raise ValueError(f"it needs 2 to 26 options, and has {len(texts)}")
    if "" in texts:
        raise ValueError(f"its option {ascii_uppercase[texts.index('')]} is empty")
    texts = without_letters(texts)
    return Choices(texts, labels[: len(texts)], frozenset([*columns.values(), *lists]))


def indices_by_text(answer: str, choices: Choices) -> list[int]:
    exact = [index for index, text in enumerate(choices.texts) if text == answer]
    if exact:
        return exact
    wanted = canonical(answer)
    return [index for index, text in enumerate(choices.texts) if canonical(text) == wanted]


def indices_by_label(answer: str, choices: Choices) -> list[int]:
    """The answer is a label, which the option's text may follow."""
    found = LABELLED.fullmatch(answer)
    if found is None:
        return []
    label = found[1].upper()
    quoted = canonical(found[2] or "")
    labels = choices.labels
    if not labels or (label.isalpha() and labels[0].isdigit()):
        labels = list(choices.by_letter)
    return [
        index
        for index, other in enumerate(labels)
        if other == label and quoted in ("", canonical(choices.texts[index]))
    ]


def indices_by_number(answer: str, first: int) -> list[int]:
    number = re.fullmatch(r"(\d\d?)(?:\.0)?", answer)
    return [int(number[1]) - first] if number else []


def named_letter(answer: str, choices: Choices, answer_format: AnswerFormat) -> str | None:
    """The letter of the option that `answer` names when it is read in this format."""
    if answer_format == "text":
        indices = indices_by_text(answer, choices)
    elif answer_format == "letter":
        indices = indices_by_label(answer, choices)
    else:
        indices = indices_by_number(answer, first=1 if answer_format == "index_from_1" else 0)
    if len(indices) == 1 and 0 <= indices[0] < len(choices.texts):
        return ascii_uppercase[indices[0]]
    return None


def likeliest_formats(items: list[tuple[str, Choices]]) -> list[AnswerFormat]:
    """The formats that fit most of a file's answers. A tie may make the file ambiguous."""
    fits = {
        format: sum(named_letter(answer, choices, format) is not None for answer, choices in items)
        for format in ANSWER_FORMATS
    }
    best = [format for format in ANSWER_FORMATS if fits[format] == max(fits.values())]
    # If the file numbers its options, those numbers decide whether counting starts at 0 or 1.
    is_labelled = "letter" in best and fits["letter"]
    return [format for format in best if not (is_labelled and format.startswith("index"))]


def right_letter(answer: str, choices: Choices, formats: list[AnswerFormat]) -> str:
    readings = {}
    for answer_format in formats:
        letter = named_letter(answer, choices, answer_format)
        if letter:
            readings[answer_format] = letter
    if len(set(readings.values())) > 1:
        ways = ", or ".join(f"{readings[way]} (task.answer_format={way})" for way in readings)
        raise ValueError(f"its answer {answer!r:.40} is ambiguous. It may mean option {ways}")
    if not readings:
        how = f" when read as task.answer_format={formats[0]}" if len(formats) == 1 else ""
        raise ValueError(
            f"its answer {answer!r:.40} does not name one of its {len(choices.texts)} options{how}"
        )
    return next(iter(readings.values()))


def labels_option(text: str, label: str, option: str) -> bool:
    """Whether the option follows the pattern `label` in a text that is already canonical."""
    pattern = rf"(?<!\w){label}[^\w]{{1,6}}{re.escape(canonical(option))}(?!\w)"
    return re.search(pattern, text) is not None


def has_letters(prompt: str) -> bool:
    """Whether a prompt has the labels A and B, whatever follows them."""
    labels = (rf"(?im)(?<![a-z0-9]){letter}[.):\]、．：）]|^\W*{letter}\s" for letter in "ab")
    return all(re.search(label, prompt) for label in labels)


def shows_options(question: str, choices: Choices) -> bool:
    """Whether the question already lists these options. Raises if their order differs."""
    if [text.strip("().") for text in choices.texts] == list(choices.by_letter):
        return True
    text = canonical(question)
    if all(labels_option(text, key.lower(), option) for key, option in choices.by_letter.items()):
        return True
    any_label = f"[a-{ascii_uppercase[len(choices.texts) - 1].lower()}](?=[.):])"
    if all(labels_option(text, any_label, option) for option in choices.texts):
        raise ValueError("its question letters the options in another order than its columns do")
    return False


def with_options(question: str, choices: Choices) -> str:
    lines = "".join(f"\n{letter}. {text}" for letter, text in choices.by_letter.items())
    cue = ANSWER_CUE.search(question)
    return ANSWER_CUE.sub("", question).rstrip() + lines + (cue[0] if cue else "")


def usable_choices(row: Row) -> Choices | None:
    """Like `read_choices`, but returns None for unusable options instead of raising."""
    try:
        return read_choices(row)
    except ValueError:
        return None
