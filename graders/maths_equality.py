"""Decides whether an extracted answer equals the gold one."""

import re
from fractions import Fraction

from dllm_bench.graders.arithmetic import evaluate, plain_arithmetic
from dllm_bench.graders.maths_formulas import FREE_NUMBER
from dllm_bench.graders.maths_spelling import (
    as_words,
    has_variables,
    is_changed_by_words,
    undecorated,
    with_exact_fractions,
    with_words_as_signs,
    without_text_commands,
    without_units,
)
from dllm_bench.graders.symbolic import SYMBOLIC

LONGEST_ANSWER = 500
IN_BASE = re.compile(
    r"\(?([0-9A-F]+)\)?(?:_\{?(?:\\text\{)?(\d+)\}*| ?(?:\\text\{)? ?\(?(?:in )?base (\d+)\)?\}?)"
)
BOUND = re.compile(r"\bor (?:more|less|fewer)\b")
CLOCK_HOUR = re.compile(r"(\d\d?):00")
MATRIX = re.compile(r"\\begin\{pmatrix\}([^&]*)\\end\{pmatrix\}")


def rational(text: str) -> Fraction | None:
    """The value of plain arithmetic, which needs no computer algebra."""
    expression = evaluate(plain_arithmetic(text))
    return expression.value if expression else None


def is_numeric(gold: str) -> bool:
    return re.fullmatch(r"-?\d+(\.\d+)?", undecorated(gold)) is not None


def same_in_base(gold: re.Match[str], answer: str) -> bool:
    """Compare numbers with a base. math-verify would take 52 in base 6 for 52 in base 8."""
    given = IN_BASE.fullmatch(answer)
    if given is None:
        return answer == gold[1]
    return (given[1], given[2] or given[3]) == (gold[1], gold[2] or gold[3])


def same_number(gold: str, answer: str, gold_value: Fraction) -> bool:
    if answer.count("=") and "," not in answer:
        answer = answer.rpartition("=")[2].strip()
    hour = CLOCK_HOUR.fullmatch(answer)
    if hour:
        answer = hour[1]
    if re.search(r"\d \d", answer):  # math-verify would read `1 2` as 1 + 2
        return False
    if "\\" not in answer and re.search(r"[\d}]\{", answer):  # `3{7}` lost a command
        return False
    value = rational(answer)
    if value is not None:
        return value == gold_value
    worded = without_text_commands(answer)
    if re.search(r"(?<![\\a-zA-Z])[a-zA-Z]{3,}", worded):
        # A sentence in the box counts if it holds one number and no other mathematics.
        numbers = FREE_NUMBER.findall(worded)
        rest = FREE_NUMBER.sub("", worded)
        leads_up = re.fullmatch(r"[A-Za-z' ]+:? *", rest) and not re.match(r"\W*\d", worded)
        is_negated = re.search(r"\b(?:not|than|least|most)\b", rest)
        if len(numbers) == 1 and leads_up and not is_negated:
            return rational(numbers[0]) == gold_value
    return SYMBOLIC.equal(gold, answer)


def same_words(words: str, answer: str) -> bool:
    given = as_words(answer)
    if len(words) == 1:
        # The letter of an option may be followed by its text.
        option = re.match(r"(?:\\text\{)?\(([A-E])\)(?!.*\([A-E]\))", answer)
        if option:
            given = option[1].lower()
    return given is not None and given.removeprefix("the ") == words


def same_union(gold: str, answer: str) -> bool:
    """Compare a union of intervals with inequalities, such as `x < 2, x > 3`."""
    intervals = gold.split("\\cup")
    inequalities = answer.split(", ")
    if len(intervals) != len(inequalities):
        return False
    return all(
        any(SYMBOLIC.equal(interval, inequality) for inequality in inequalities)
        for interval in intervals
    )


def same_formula(gold: str, answer: str) -> bool:
    column = MATRIX.fullmatch(gold)
    if column and answer.startswith("("):  # a vector may be written as a tuple
        entries = [entry for entry in column[1].split("\\\\") if entry.strip()]
        gold = f"({', '.join(entries)})"
    if "\\cup" in gold and re.search(r"[<>]|\\[lg]e", answer):
        return same_union(gold, answer)
    return gold == answer or SYMBOLIC.equal(gold, answer)


def same_answer(gold: str, answer: str) -> bool:
    if len(answer) > LONGEST_ANSWER or BOUND.search(answer):
        return False
    gold = undecorated(gold)
    answer = undecorated(answer)
    if gold == answer and " " not in gold:
        return True

    # As mathematics, `seat` would be a product equal to `east`.
    words = as_words(gold)
    if words and ("\\text" in gold or len(words) > 3):
        return same_words(words, answer)
    in_base = IN_BASE.fullmatch(gold)
    if in_base:
        return same_in_base(in_base, answer)

    gold = with_words_as_signs(gold)
    answer = with_words_as_signs(answer)
    if is_changed_by_words(answer) and not is_changed_by_words(gold):
        return False
    gold = with_exact_fractions(without_units(gold, plain_words_too=False))
    answer = with_exact_fractions(without_units(answer, plain_words_too=not has_variables(gold)))
    gold_value = rational(gold)
    if gold_value is not None:
        return same_number(gold, answer, gold_value)
    return same_formula(gold, answer)
