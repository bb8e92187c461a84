"""Finds the part of a response that is graded: it has no thinking, and ends at a stop string."""

import re
from collections.abc import Sequence
from itertools import islice

from dllm_bench.graders.markup import marked_answer, outside_thinking

GRADED_TEXT_VERSION = 2  # raise it with our graders' versions when the rules here change
# A base model opens the next problem with one of these labels. A chat model also writes them as
# headings of its own working, so they do not always end an answer. Other stop strings do.
PROBLEM_LABELS = ("Question:", "Q:", "Problem:", "Puzzle:", "Numbers:")
LABELS_SEARCHED = 20
OPENING_REASONING = re.compile(r"\s*+(?:<reasoning>)?(?:(?!<reasoning>).)*?</reasoning>", re.DOTALL)
# Tags, headings, step numbers, the givens and lines that introduce something are never an answer.
FRAMING = re.compile(
    r"</?\w+>|^#+ +[^\W\d].*|^[^\w\n]*+(?:step \d+|\d+\.(?= )|given:.*)|^.*:\**$",
    re.IGNORECASE | re.MULTILINE,
)
ANSWER_CUE = r"(?i)(?:####|answer\**(?: is\b|:))[^\w\n]{0,9}"
NAMES_THIS_PROBLEM = re.compile(r"\b(?:the|this|your|original|given) \**$", re.IGNORECASE)
SENTENCE = re.compile(r"\w .*[.!?] *$")
HAS_OWN_ANSWER = re.compile(r".*\n\W*Answer:")


def opens_next_problem(before: str, after: str, is_numeric: bool) -> bool:
    """Whether the label of a problem, between these two texts, ends the answer."""
    line = before.rpartition("\n")[2][-200:]
    if NAMES_THIS_PROBLEM.search(line):
        return False
    value = r"[\d$\\]" if is_numeric else r"\w"
    text = FRAMING.sub("", before)
    if marked_answer(before) or re.search(ANSWER_CUE + value, text):
        return True
    is_plain = not line.strip() or SENTENCE.search(line) is not None
    looks_like_a_problem = is_plain or HAS_OWN_ANSWER.match(after) is not None
    return looks_like_a_problem and re.search(value, text) is not None


def until_stop(text: str, stop: str, is_numeric: bool) -> str:
    # A stop string at the very start is ignored, or the answer would be empty.
    start = len(text) - len(text.lstrip()) + 1
    reasoning = OPENING_REASONING.match(text)
    if reasoning:
        start = reasoning.end()
    for found in islice(re.compile(re.escape(stop)).finditer(text, start), LABELS_SEARCHED):
        if stop.strip() not in PROBLEM_LABELS:
            return text[: found.start()]
        label_start = found.end() - len(stop.lstrip())
        if opens_next_problem(text[:label_start], text[found.end() :], is_numeric):
            return text[: found.start()]
    return text


def graded_text(response: str, stops: Sequence[str], is_numeric: bool = False) -> str:
    """The text after the thinking, up to the first stop string.

    With `is_numeric`, text that holds no value cannot be the answer.
    """
    answer = ""
    for passage in outside_thinking(response):
        answer = passage
        for stop in filter(None, stops):
            answer = until_stop(answer, stop, is_numeric)
        if answer != passage:
            break  # any later thinking belongs to a problem that the model made up
    return answer
