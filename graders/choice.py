"""Grades a multiple-choice answer by the letter that it chooses."""

import re
from string import ascii_uppercase

from dllm_bench.graders.base import UNPARSED, Grader, Row, Verdict
from dllm_bench.graders.choice_mentions import Mention, mentions, quotations
from dllm_bench.graders.markup import marked_answer
from dllm_bench.graders.text import canonical, layers

LONGEST_END = 4000  # of a longer response, this many characters are read at each end
MAX_QUESTIONS = 3
LATEX = re.compile(
    r"\\(?:text[a-z]*|math[a-z]+|mbox|boxed|boldsymbol|underline|[rb]m|bf)\b|\\[()\[\]]|\\?[${}]"
)
SPACING = re.compile(r"(?:\\[ ,;:]|\\q?quad|[ \t~])+")
FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
INDENT = r"[^\w\n]*+"
LIST = rf"\n?{INDENT}A[.)] .*\n\n?{INDENT}B[.)] "
# A labelled question that goes on to its options or answer, or any question with options.
NEXT_QUESTION = re.compile(
    rf"^(?={INDENT}(?:Question|Q)(?: \d+)?:.*\n(?:.*\n){{0,3}}(?:{LIST}|{INDENT}Answer:)"
    rf"|.*\?\n{LIST}|.+\n{LIST}.*\n(?:.*\n){{0,9}}Answer:)",
    re.MULTILINE,
)
INTRODUCES_A_LIST = re.compile(r"\b(?:options|choices|each)\b[^\n]*(?<! is):\W*\Z", re.IGNORECASE)


def plain(text: str) -> str:
    """The text without LaTeX's fonts, delimiters and spacing."""
    return SPACING.sub(" ", LATEX.sub("", text.translate(FULL_WIDTH))).strip()


def walk_through_options(found: list[Mention]) -> list[Mention]:
    """The labels A, B and so on of a list that goes through the options, and chooses none."""
    labels = [mention for mention in found if mention.is_list_entry]
    walk: list[Mention] = []
    for index, first in enumerate(labels):
        if first.letter != "A":
            continue
        entries = [first]
        for label in labels[index + 1 : index + len(ascii_uppercase)]:
            if label.letter != ascii_uppercase[len(entries)]:
                break
            entries.append(label)
        # An option that stands alone, before remarks on the other ones, is the answer.
        is_list = len(entries) > 1 and (entries[1].is_bare or not first.is_bare)
        if is_list or first.is_doubted or INTRODUCES_A_LIST.search(first.before):
            walk += entries
    return walk


def only_letter(found: list[Mention]) -> str | None:
    letters = {mention.letter for mention in found}
    if len(letters) != 1 or any(mention.is_hedged for mention in found):
        return None
    return letters.pop()


def letter_in(text: str, options: dict[str, str]) -> str | None:
    """The first of these decides: a stated answer, a conclusion, an opening or a closing label."""
    spellings = layers(text)
    whole = [letter for letter, option in options.items() if canonical(option) in spellings]
    if len(whole) == 1 and spellings[-1].upper() not in options:
        return whole[0]

    everything = mentions(text, options)
    walk = walk_through_options(everything)
    found = [mention for mention in everything if not mention.is_rejected]
    chosen = [mention for mention in found if mention not in walk]
    quoted = [mention for mention in quotations(text, options) if not mention.is_rejected]

    stated = [mention for mention in chosen if mention.is_stated]
    if stated:
        return only_letter(stated[-1:])
    affirmed = [mention for mention in found if mention.is_called_right]
    affirmed += [mention for mention in chosen if mention.is_concluded]
    opening = [mention for mention in chosen if mention.opens_response]
    closing = [mention for mention in chosen if mention.closes_response]
    named = [mention for mention in quoted if mention.is_stated or mention.is_concluded]
    highlighted = [mention for mention in everything if mention.is_highlighted]
    if any(mention not in chosen or mention.is_doubted for mention in highlighted):
        highlighted = []
    for candidates in (affirmed, opening, closing, named[-1:], highlighted):
        letter = only_letter(candidates)
        if letter:
            return letter
    return None


def chosen_letter(response: str, options: dict[str, str]) -> str | None:
    options = {letter: plain(option) for letter, option in options.items()}
    if len(response) > 2 * LONGEST_END:
        response = f"{response[:LONGEST_END]}\n{response[-LONGEST_END:]}"
    # A base model answers, and then makes up another question.
    ends = [question.start() for question in NEXT_QUESTION.finditer(response)]
    for end in [*ends[:MAX_QUESTIONS], len(response)]:
        text = response[:end]
        letter = letter_in(plain(marked_answer(text) or text), options)
        if letter:
            return letter
    return None


class ChoiceGrader(Grader):
    """The row's `answer` holds the right letters, and `options` may give each letter's text."""

    name = "choice"
    version = 3

    def grade(self, row: Row, response: str) -> Verdict:
        options = row.get("options") or {}
        letter = chosen_letter(response, options)
        if letter is None or (options and letter not in options):
            return UNPARSED
        return Verdict(letter in row["answer"], letter)

    def expected(self, row: Row) -> str:
        options = row.get("options") or {}
        return " or ".join(
            f"{letter}. {options[letter]}" if letter in options else letter
            for letter in row["answer"]
        )
