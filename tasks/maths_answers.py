"""Refuses a user's answer that the maths grader would misread."""

import re
from string import ascii_lowercase

# Spellings that mean one number in one country or trade, and another, or a list, elsewhere.
LOCAL_NUMBER = re.compile(
    r"""[-−]?[$€£]?(?:
        \d+,\d{1,2} | \d+,\d{4,} | 0,\d+ | \d{1,3}(?:[.\s]\d{3})+,\d+  # a decimal comma
        | \d{1,3}(?:\.\d{3}){2,} | \d{1,3}(?:['’]\d{3})+(?:\.\d+)?  # other thousands marks
        | \d{1,2}(?:,\d\d)+,\d{3}(?:\.\d+)?
    )(?:\s?[€%])? | \(\$?\d+(?:\.\d+)?\) | [\d,.]+-  # an accountant's minus""",
    re.VERBOSE,
)
NOT_A_VALUE = re.compile(r"(?i:nan|n/?a|null|none|-+|\?+)|(?:[A-Za-z]{3,}:? )+[-$]?[\d.,]+")
FORMULA_SIGN = re.compile(r"[\\=+*^_<>{}]")
LATEX_COMMAND = re.compile(r"\\(?:text|math|mbox)[a-z]*\s*\{[^{}]*\}|\\[a-zA-Z]+(?:\{[a-z]+\})?")
LETTERS = re.compile(r"[^\W\d_¼-¾⅐-⅞²³¹⁰-⁹]++(?!\()")
MATHS_WORD = re.compile(
    r"(?:arc|a)?(?:sin|cos|tan|cot|sec|csc)h?[a-z]?|(?:log|ln|exp|sqrt|cbrt)[a-z]?|inf(?:inity|ty)?"
    r"|alpha|beta|gamma|delta|theta|lambda|sigma|omega|phi|rho|tau|and"
)


def is_word(letters: str) -> bool:
    """Whether `letters` is a word, and not a function's name or a product such as mgh."""
    letters = letters.lower()
    if not letters.isascii():
        return not re.fullmatch(r"[a-zα-ω]{1,3}|[ℂ-ℤ]", letters)
    if len(letters) < 3:
        return letters in ("no", "ok")
    is_product = letters in ascii_lowercase or (len(letters) == 3 and not {*letters} & {*"aeiouy"})
    return not (is_product or MATHS_WORD.fullmatch(letters))


def count_words(text: str) -> int:
    return sum(map(is_word, LETTERS.findall(text)))


def is_text(answer: str) -> bool:
    """Whether an answer is prose or starts with words. `5 apples` is a value with a unit."""
    answer = LATEX_COMMAND.sub(r"\\", answer)
    leading = count_words(re.split(r"\d", answer, maxsplit=1)[0])
    return leading >= (2 if FORMULA_SIGN.search(answer) else 1) or count_words(answer) >= 6


def check_value(answer: str) -> None:
    if LOCAL_NUMBER.fullmatch(answer):
        raise ValueError(
            f"its answer {answer!r} can be read in two ways. Write a number as -1234.5, "
            "and a list with spaces, as 2, 5"
        )
    if NOT_A_VALUE.fullmatch(answer):
        raise not_a_value(answer)


def check_not_text(answer: str) -> None:
    final = answer.rpartition("####")[2].strip()
    if is_text(final):
        raise not_a_value(final)


def not_a_value(answer: str) -> ValueError:
    return ValueError(
        f"its answer {answer[:40]!r} is not a value; for text, use task.grader=exact. "
        "A word among mathematical answers is written as \\text{word}"
    )
