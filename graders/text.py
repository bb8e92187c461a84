"""Graders for short answers: the whole text, or a phrase in it."""

import re
import unicodedata

from dllm_bench.graders.base import UNPARSED, Grader, Row, Verdict
from dllm_bench.graders.markup import answer_tag, marked_answer

MAX_LAYERS = 8
QUOTES = ("“”", "‘’", "„“", "«»", "「」", "『』")
WRAPPINGS = [
    re.compile(pattern, re.DOTALL)
    for pattern in (
        r"(?P<inside>.+)[.。]",
        r"""(\*\*|__|```|\$\$|[*_`$"'])(?P<inside>.+)\1""",
        r"\\[(\[](?P<inside>.+)\\[)\]]",
        *(f"{pair[0]}(?P<inside>.+){pair[1]}" for pair in QUOTES),
    )
]
FONT = re.compile(r"\\(?:text[a-z]*|math[a-z]+|mbox|boldsymbol|underline)\s*\{([^{}]*)\}")
ESCAPED_CHARACTER = re.compile(r"\\([ %$&#_])")

# Scripts that put no space around a word. Korean joins its particles to the word.
UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
INDIAN_LETTER = "[\u0900-\u0963\u0970-\u0dff]"  # `\w` lacks the vowel signs
LETTER = rf"(?:[^\W_{UNSPACED}]|{INDIAN_LETTER})"
CHINESE_NUMERAL = "[〇零一二三四五六七八九十百千万亿]"
# A whole number with its sign, a whole word, or any other character.
TOKEN = re.compile(
    rf"(?:(?<!{LETTER})(?<!\))-[$€£]?)?(?:(?<![\w.])\.)?\d+(?:[.,:/^⁄]\d+)*{LETTER}*[万亿]*"
    rf"|\\[dt]?frac\{{\d+\}}\{{\d+\}}|{CHINESE_NUMERAL}+|{LETTER}+(?:_{LETTER}+)*|\S"
)
RESPELLINGS = {"−": "-", "{,}": ",", "，": ", ", "：": ": "}


def canonical(text: str) -> str:
    """Normalise letter case and spacing, and drop surrounding quotes and a full stop."""
    words = unicodedata.normalize("NFKC", text).casefold().split()
    return " ".join(words).strip("\"'`* ").removesuffix(".")


def without_outer_layer(text: str) -> str:
    for wrapping in WRAPPINGS:
        found = wrapping.fullmatch(text)
        if found:
            return found["inside"].strip()
    return ESCAPED_CHARACTER.sub(r"\1", FONT.sub(r"\1", text))


def layers(text: str) -> list[str]:
    """The text as it is, and then after each full stop, quote, emphasis or font is taken off."""
    found = [text.strip()]
    for _ in range(MAX_LAYERS):
        found.append(without_outer_layer(found[-1]))
    return [canonical(layer) for layer in found]


class AnswerGrader(Grader):
    """Compares a response with the row's `answer`."""

    def expected(self, row: Row) -> str:
        return str(row["answer"])


class ExactGrader(AnswerGrader):
    name = "exact"
    version = 3

    def grade(self, row: Row, response: str) -> Verdict:
        given = layers(marked_answer(response) or response)
        if not given[0]:
            return UNPARSED
        # The underscores of a right answer such as `__init__` are no emphasis.
        gold = row["answer"]
        spellings = [canonical(gold)] if "_" in gold else layers(gold)
        is_right = any(spelling in given for spelling in spellings)
        return Verdict(is_right, given[-1][:200])


def tokens(text: str) -> str:
    """The text's words and numbers, each between two spaces. 5.0 is written as 5."""
    for spelling, plain in RESPELLINGS.items():
        text = text.replace(spelling, plain)
    found = TOKEN.findall(canonical(text))
    return " {} ".format(" ".join(re.sub(r"(?<=\d)\.00?$", "", token) for token in found))


class ContainsGrader(AnswerGrader):
    name = "contains"
    version = 2

    def grade(self, row: Row, response: str) -> Verdict:
        text = answer_tag(response) or response
        if not canonical(text):
            return UNPARSED
        return Verdict(tokens(row["answer"]) in tokens(text), canonical(text)[:200])
