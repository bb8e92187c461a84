"""Rewrites an lm-eval multiple-choice item with lettered options, for a model to answer."""

import re
from dataclasses import dataclass
from random import Random
from string import ascii_uppercase
from typing import Any

from dllm_bench.errors import ConfigError
from dllm_bench.graders.base import Row
from dllm_bench.graders.text import canonical
from dllm_bench.hashing import seed_from
from dllm_bench.tasks.choices import ANSWER_CUE, labels_option, without_letters

# An option that means something else in another place, or after the others have moved.
NAMES_OTHER_OPTIONS = re.compile(
    r"(?i:\b(?:all|none|both|neither|either|any|one|two|three|each)(?: of)?(?: the)?"
    r" (?:above|below|preceding|previous|foregoing|aforementioned|former|latter)\b"
    r"|\b(?:options?|answers?|choices?|statements?) (?:above|below)\b|\babove (?:option|answer)"
    r"|^\W*(?:all|none|both|neither)(?: of (?:these|them|those))?\W*$"
    r"|^\W*(?:both |neither |either |only )?\(?[a-j]\)?"
    r"(?:(?:,| and| or| nor| &|, and) \(?[a-j]\)?)+(?: only| are \w+)?\W*$"
    r"|\(\w\)(?:,| and| or| nor| &) \(\w\)|^\W*(?:both|neither) \d (?:and|nor) \d\W*$)"
    r"|\b[A-J]\)?(?:,| and| or| nor| &| but not) \(?[A-J]\b"
    r"|\b(?i:option|answer|choice)s? \(?[A-J1-9]\b"
    r"|^\W*(?:[A-J] only|(?i:only|same as) [A-J])\W*$|以上|上述"
)


@dataclass(frozen=True)
class Lettered:
    question: str  # with its options
    row: Row
    keeps_given_order: bool  # that of the question's own list, or of options that depend on it


def right_indices(task: Any, doc: Row, choices: list[str]) -> list[int]:
    target = task.doc_to_text(doc) if task.multiple_input else task.doc_to_target(doc)
    indices = []
    for answer in target if isinstance(target, list) else [target]:
        index = choices.index(answer) if answer in choices else answer
        if not str(index).isdigit() or int(index) >= len(choices):
            raise ConfigError(
                f"lm-eval's {task.task_name} has a target that is not an option: {answer!r}"
            )
        indices.append(int(index))
    return indices


def listed_order(question: str, choices: list[str]) -> list[int] | None:
    """The index of the choice that the question shows after A, after B, and so on."""
    text = canonical(question)
    if not all(canonical(choice) in text for choice in choices):
        return None
    # One option may begin with another, so the longest that follows a letter is the one meant.
    unplaced = sorted(range(len(choices)), key=lambda index: -len(choices[index]))
    order = []
    for letter in ascii_uppercase[: len(choices)]:
        label = rf"{letter.lower()}(?!\w| \w)"
        fitting = [index for index in unplaced if labels_option(text, label, choices[index])]
        if not fitting:
            return None
        order.append(fitting[0])
        unplaced.remove(fitting[0])
    return order


def has_own_list(question: str, choices: list[str]) -> bool:
    """Whether the question seems to list the options, under numbers or in other words."""
    if re.search(r"(?m)^\W*A[.):] .*\n\W*B[.):] ", question):
        return True
    text = canonical(question)
    return all(
        labels_option(text, f"{number}(?=[.):])", choice)
        for number, choice in enumerate(choices, 1)
    )


def graded_row(choices: list[str], order: list[int], right: list[int]) -> Row:
    options = {ascii_uppercase[place]: choices[index] for place, index in enumerate(order)}
    answer = "".join(sorted(ascii_uppercase[order.index(index)] for index in right))
    return {"options": options, "answer": answer}


def lettered(task: Any, doc: Row) -> Lettered:
    given = list(task.doc_to_choice(doc))
    right = right_indices(task, doc, given)
    if len(given) > len(ascii_uppercase):
        raise ConfigError(f"lm-eval's {task.task_name} has more options than there are letters.")
    if task.multiple_input:  # as in WinoGrande: several beginnings for one ending
        question = "Which sentence makes the most sense?"
        given = [f"{choice} {task.doc_to_target(doc)}" for choice in given]
    else:
        question = ANSWER_CUE.sub("", task.doc_to_text(doc))

    order = list(range(len(given)))
    labels = [choice.strip(" ().") for choice in given]
    letters = list(ascii_uppercase[: len(given)])
    if labels == letters:
        return Lettered(question, graded_row(given, order, right), keeps_given_order=False)
    if [label.upper() for label in labels] == letters:
        return Lettered(question, graded_row(letters, order, right), keeps_given_order=True)

    choices = without_letters(given)
    listed = listed_order(question, choices)
    if listed:
        return Lettered(question, graded_row(choices, listed, right), keeps_given_order=True)
    keeps_order = choices != given or has_own_list(question, choices)
    keeps_order = keeps_order or any(NAMES_OTHER_OPTIONS.search(choice) for choice in choices)
    if not keeps_order:
        # TruthfulQA, for one, always lists the right option first.
        Random(seed_from("options", question, choices)).shuffle(order)
    row = graded_row(choices, order, right)
    lines = "".join(f"\n{letter}. {text.strip()}" for letter, text in row["options"].items())
    return Lettered(question + lines, row, keeps_order)
