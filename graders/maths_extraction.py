"""Finds the final answer in a response to a maths problem."""

import re
from itertools import pairwise
from string import digits

from dllm_bench.graders.markup import answer_tag, boxes, is_placeholder
from dllm_bench.graders.maths_formulas import (
    FREE_NUMBER,
    HAS_VALUE,
    MATH_SPAN,
    NUMBER,
    Formula,
    formulas,
)

TAIL = 4000  # characters searched for an answer that is not marked
MAX_NUMBERS = 4  # a last formula with more numbers is unfinished working
MARKER = re.compile(r"#### *(?=\**[-−\\$]*\.?\d)(?!\d+[.)] +\**[A-Z])(.{1,200})")
NUMBERED_TITLE = re.compile(
    r"\**\d+(?:\.\d+)?\**(?:[:)](?!\d)|(?:\.| [-–—])\** +\W*[a-zA-Z]| +[A-Z][a-z])"
)
JSON_ANSWER = re.compile(
    r"""(["'])(?:final[_ ]?)?(?:answer|result)\1\s*:\s*"""
    rf"""(?:"((?:\\.|[^"\\])*+)"|'([^']*+)'|(\[[^\]]*+\]|{NUMBER}(?=\s*[,}}])|[^,}}\n]++))""",
    re.IGNORECASE,
)
VERB = r"(?:is|(?:would|will|should|must) be|becomes|equals)\b"
ASIDE = (
    r",? (?:here|now|then|therefore|thus|however|\w+ly|we \w+),?"
    r"| (?:to|for|in|of|after)(?: [\w'’()-]+){1,8}?"
)
STATED = re.compile(
    rf"(?:\banswer\**(?P<aside>{ASIDE})??(?: (?P<verb>{VERB})| ?[:=])"
    r"|(?P<heading>^[^\w\n]*+(?:\d\. )?(?:the )?(?:final )?(?:answer|result)[#* ]*+\n"
    r"(?:[-=]{3,}\n)?))"
    r"[:*\s]*+(?=\S)(?!not\b|n't)",
    re.IGNORECASE | re.MULTILINE,
)
VALUE_FIRST = re.compile(
    rf"(?:(?<=[Ss]o )|(?<=, ))({NUMBER}|\$[^$\n]+\$) is the (?:final |correct |right )?answer\b"
)
SENTENCE_END = re.compile(r"(?<=[^\\\s])[.!?](?:\s|$)|\n")
BOLD = re.compile(r"\*\*([^*\n]*\d[^*\n]*)\*\*(?!:)")
# Markdown's other emphasis. After a letter or a bracket, an underscore starts a subscript.
UNDERSCORED = re.compile(r"(?<![\w\\})\]])(__?)(?=[^\s_{])([^_\n]{1,200})(?<=\S)\1(?![\w{])")
PROSE_WORD = re.compile(r"(?<![\\\w{])(?!sqrt|and\b|cos|sin|tan|log)[a-zA-Z]{3,}\b")
SPACING = re.compile(r"\\(?:q?quad|text[a-z]*|mbox|mathrm|[,;:! ()\[\]\\])|[\s${}~*&]")
LIST_GAP = re.compile(
    r"(?:[,;]|[,;]?and|[a-z]{0,12}[,;]?(?<!f)or)(?:\\?[a-zA-Z](?:_\w)?=|\\[a-z]+(?:_\w)?=)?"
)
ALTERNATIVE = re.compile(r"\d\W*(?:or|to)\b\W*\d")
APPROXIMATELY = re.compile(r"(?:\\approx|≈)(?!.*=)")
EQUALS = re.compile(r"(?<![<>!])=|\\approx|≈")
# What leads from a first number to its result, as in `3 pens + 4 pens =` or `20% of 90 =`.
WORKING = re.compile(
    r"(?:[^a-wyzA-Z]|(?<=% )of|(?<=^ )[a-z]+(?= [-+*/×÷] )|(?<=\d )[a-z]+(?= [-+*/×÷=] ))*="
)
RELATION = re.compile(r"[<>≤≥]|\\(?:[lg]eq?|in)\b")
SECOND_SOLUTION = re.compile(r"=[^=]*(?:,(?!\d{3}|\\!)(?<!\\,)|\bor\b)[^=()]*=")


def joins_a_list(gap: str) -> bool:
    """Whether `gap` is only "and", "or" or a comma, perhaps with the next variable's name."""
    return LIST_GAP.fullmatch(SPACING.sub("", gap)) is not None


def boxed_answer(text: str) -> str | None:
    """The last box. Boxes joined by "and", "or" or a comma are one answer: a list."""
    listed: list[str] = []
    stop = 0
    for box in boxes(text):
        if not joins_a_list(text[stop : box.start]):
            listed.clear()
        listed.append(box.content)
        stop = box.stop
    return ", ".join(dict.fromkeys(listed)) or None


def markers(text: str) -> list[re.Match[str]]:
    """Find each `#### N` that gives an answer and is not a numbered Markdown heading."""
    found = list(MARKER.finditer(text))
    labels = [marker[1].strip(" .") for marker in found]
    counts_up = labels[:2] == ["1", "2"]
    last_digit = max(map(text.rfind, digits))
    last_answer = max(map(text.lower().rfind, ("boxed", "####", "answer")))

    def is_heading(place: int) -> bool:
        label = labels[place]
        stop = found[place].end()
        if NUMBERED_TITLE.match(label) or (counts_up and label == str(place + 1)):
            return stop <= last_digit
        # `#### 2 eggs` is an answer with its unit, unless another answer follows.
        return re.match(r"\d\d? [a-z]", label) is not None and stop <= min(last_answer, last_digit)

    return [marker for place, marker in enumerate(found) if not is_heading(place)]


def result_of(formula: Formula, numeric: bool) -> str:
    """A formula's result. If a number is wanted, that is an equation's last numeric side."""
    content = formula.content.rstrip(" .,;")
    if not numeric:
        exact = APPROXIMATELY.split(content)[0]
        return exact if HAS_VALUE.search(exact) else content
    if SECOND_SOLUTION.search(content):
        return content
    side = next(filter(HAS_VALUE.search, reversed(EQUALS.split(content))), content).strip()
    bracketed = re.fullmatch(rf"[(\[]({NUMBER})[)\]]", side)
    return bracketed[1] if bracketed else side


def values(text: str, numeric: bool) -> list[Formula]:
    return [found for found in formulas(text) if not numeric or HAS_VALUE.search(found.content)]


def closing_list(text: str, found: list[Formula]) -> list[str]:
    """The last formulas, as far back as they are a list of one variable's values."""
    listed = [found[-1].content]
    for later, earlier in pairwise(reversed(found)):
        variables = {formula.content.rpartition("=")[0].strip() for formula in (earlier, later)}
        is_value = HAS_VALUE.search(earlier.content) and not RELATION.search(earlier.content)
        is_joined = joins_a_list(text[earlier.stop : later.start])
        if len(variables) > 1 or not (is_joined and is_value):
            break
        listed.insert(0, earlier.content)
    return listed


def last_value(text: str, numeric: bool) -> str | None:
    found = values(text, numeric)
    if not found:
        return None
    if not numeric:
        solutions = closing_list(text, found)
        if len(solutions) > 1:
            return ", ".join(solutions)
    result = result_of(found[-1], numeric)
    if not found[-1].is_delimited and re.fullmatch(r"\d+(-\d+)+", result):
        return result.rpartition("-")[2]  # `10-4` is as often a date or a score as a difference
    return None if numeric and len(FREE_NUMBER.findall(result)) > MAX_NUMBERS else result


def first_value(text: str, numeric: bool) -> str | None:
    """The value that opens a sentence, as after "the answer is"."""
    if ALTERNATIVE.search(text[:40]):
        return text
    found = values(text, numeric)
    is_list = len(found) > 1 and all(
        joins_a_list(text[a.stop : b.start]) for a, b in pairwise(found)
    )
    if is_list and not re.search(r"\w", text[found[-1].stop :]):
        return ", ".join(dict.fromkeys(result_of(formula, numeric) for formula in found))
    if not found:
        return None if numeric else text
    if not numeric and not found[0].is_delimited and not PROSE_WORD.search(text):
        return APPROXIMATELY.split(text)[0] or text
    rest = text[found[0].stop :]
    working = WORKING.match(rest)
    if working:
        return first_value(rest[working.end() :], numeric)
    return result_of(found[0], numeric)


def stated_answer(text: str, numeric: bool) -> str | None:
    text = VALUE_FIRST.sub(r"the answer is \1", text)
    for statement in reversed(list(STATED.finditer(text))):
        rest = text[statement.end() :]
        if statement["verb"] and "\n" not in statement[0]:
            rest = re.sub(r"^([-−]) ", r"\1", rest)  # a minus sign here, not a list's bullet
        span = MATH_SPAN.match(rest)
        end = SENTENCE_END.search(rest, span.end() - 1 if span else 0)
        sentence = rest[: end.start()] if end else rest
        lead = FREE_NUMBER.split(sentence, maxsplit=1)[0]
        if statement["aside"] and len(PROSE_WORD.findall(lead)) > 1:
            continue  # "The answer to this is found by adding 3"
        # "Answer:" may also just open a worked solution.
        label = text[max(0, statement.start() - len("final ")) : statement.end()]
        is_final = statement["verb"] or "final" in label.lower()
        opens_work = not is_final and re.search(r"\d", rest[len(sentence) :])
        if is_placeholder(sentence) or (opens_work and len(PROSE_WORD.findall(sentence)) > 2):
            continue
        if statement["heading"] and PROSE_WORD.search(lead):
            found = concluding_answer(rest.partition("\n\n")[0], numeric)
        else:
            found = first_value(sentence, numeric)
        if found:
            return found
    return None


def concluding_answer(text: str, numeric: bool) -> str | None:
    last_line = text.rstrip().rpartition("\n")[2]
    bold = [span for span in BOLD.findall(last_line) if not span.rstrip().endswith(":")]
    if bold:
        return first_value(bold[-1], numeric)
    return last_value(text, numeric)


def unmarked_answer(text: str, numeric: bool) -> str | None:
    text = text[-TAIL:].strip()
    stated = stated_answer(text, numeric)
    if stated:
        return stated
    is_bare = len(text) < 200 and "\n" not in text and len(PROSE_WORD.findall(text)) <= 1
    if is_bare and not numeric and not MATH_SPAN.search(text) and not is_placeholder(text):
        return text
    return concluding_answer(text, numeric)


def as_asterisks(emphasis: re.Match[str]) -> str:
    """Bold text stays bold, which marks an answer. Italics become plain."""
    return f"**{emphasis[2]}**" if emphasis[1] == "__" else emphasis[2]


def extract_answer(response: str, numeric: bool) -> str | None:
    """A box, else `#### N`, else an answer tag or key, else "the answer is", else the last value.

    With `numeric`, the problem's answer is a plain number, and prose is searched for one.
    """
    text = UNDERSCORED.sub(as_asterisks, response)
    marker = next(iter(markers(text)), None)
    if marker and re.search(r"\d", text[: marker.start()]):
        text = text[: marker.end()]  # a base model goes on to invent another problem
    box = boxed_answer(text)
    if box:
        return box
    if marker:
        return first_value(re.split(r"(?<=\d)(?=[A-Z][a-z])", marker[1])[0], numeric)
    tag = answer_tag(text)
    tagged = unmarked_answer(tag, numeric) if tag else None
    if tagged:
        return tagged
    fields = ("".join(key[1:]).replace("\\\\", "\\") for key in JSON_ANSWER.findall(text))
    given = [field for field in fields if not is_placeholder(field)]
    if given:
        return unmarked_answer(given[-1], numeric)
    return unmarked_answer(text, numeric)
