"""Finds the final answer in a response to a maths problem."""

import re

from dllm_bench.graders.markup import answer_tag, boxes, is_placeholder, without_thinking

TAIL = 4000  # characters searched for an answer that is not marked
NUMBER = (
    r"(?:(?<![\w)}])[-−](?=[\\$]*\.?\d))?(?:\\?\$)?"
    r"(?:\d{1,3}(?:(?:,|\{,\}|,\\!|\\,)\d{3})+(?!\d)|\d+|(?<![\w.])(?=\.\d))(?:\.\d+)?"
    r"(?:(?: \d+)?/\d+|:\d\d)?(?: (?:thousand|million|billion|trillion))?"
)
# Not a unit's exponent or an index.
FREE_NUMBER = re.compile(rf"-?\\[dt]?frac\{{\d+\}}\{{\d+\}}|(?<![\d^_])(?<![\^_]\{{){NUMBER}")
MATH_SPAN = re.compile(
    r"\$\$(.+?)\$\$|\\\[(.+?)\\\]|\\\((.+?)\\\)|(?<!\\)\$(?=\S)((?:\\\$|[^$\n])+?)(?<=[^\s\\])\$(?!\d)",
    re.DOTALL,
)
MARKER = re.compile(r"#### *(?=\**[-−\\$]*\.?\d)(?!\d+[.)] +\**[A-Z])(.{1,200})")
STATED = re.compile(
    r"\banswer\**(?: is| would be| will be| ?[:=])[:*\s]*+(?=\S)(?!not\b|n't)", re.IGNORECASE
)
SENTENCE_END = re.compile(r"(?<=[^\\\s])[.!?](?:\s|$)|\n")
BOLD = re.compile(r"\*\*([^*\n]*\d[^*\n]*)\*\*(?!:)")
PROSE_WORD = re.compile(r"(?<![\\\w{])(?!sqrt|and\b|cos|sin|tan|log)[a-zA-Z]{3,}\b")
LIST_GAP = re.compile(r"(?:[ $]|\\[()])*(?:,|,? ?and|,? ?or)(?:[ $]|\\[()])*")
ALTERNATIVE = re.compile(r"\d\W*(?:or|to)\b\W*\d")


def boxed_answer(text: str) -> str | None:
    """The last box. Boxes joined by "and", "or" or a comma are one answer: a list."""
    listed: list[str] = []
    stop = 0
    for box in boxes(text):
        if not LIST_GAP.fullmatch(text, stop, box.start):
            listed.clear()
        listed.append(box.content)
        stop = box.stop
    return ", ".join(dict.fromkeys(listed)) or None


def from_prose(text: str, numeric: bool, first: bool) -> str | None:
    """The value that a sentence gives: its `first`, after "the answer is", or else its last."""
    pick = 0 if first else -1
    if first and ALTERNATIVE.search(text[:40]):
        return text
    numbers, spans = list(FREE_NUMBER.finditer(text)), list(MATH_SPAN.finditer(text))
    if spans and not numeric:
        span = spans[pick]
        outside = text[: span.start()] if first else text[span.end() :]
        if not FREE_NUMBER.search(outside):
            return "".join(span.groups(default=""))
    if first and not numeric and (not numbers or not PROSE_WORD.search(text)):
        return text
    if first and numbers and (sum_ := re.match(r"[^a-wyzA-Z=]*=", text[numbers[0].start() :])):
        return from_prose(text[numbers[0].start() + sum_.end() :], numeric, first)
    return numbers[pick][0] if numbers else None


def stated_answer(text: str, numeric: bool) -> str | None:
    for statement in reversed(list(STATED.finditer(text))):
        rest = text[statement.end() :]
        span = MATH_SPAN.match(rest)
        sentence = span[0] if span else SENTENCE_END.split(rest, maxsplit=1)[0]
        # "Answer:" may also just open a worked solution.
        opens_work = "is" not in statement[0] and re.search(r"\d", rest[len(sentence) :])
        if opens_work and len(PROSE_WORD.findall(sentence)) > 2:
            continue
        if not is_placeholder(sentence) and (found := from_prose(sentence, numeric, first=True)):
            return found
    return None


def concluding_answer(text: str, numeric: bool) -> str | None:
    last_line = text.rstrip().rpartition("\n")[2]
    if bold := [each for each in BOLD.findall(last_line) if not each.rstrip().endswith(":")]:
        return from_prose(bold[-1], numeric, first=True)
    return from_prose(text, numeric, first=False)


def extract_answer(response: str, numeric: bool) -> str | None:
    """A box, else `#### N`, else an answer tag, else "the answer is", else the last value.

    With `numeric`, the problem's answer is a plain number, and prose is searched for one.
    """
    text = without_thinking(response)
    if box := boxed_answer(text):
        return box
    if markers := MARKER.findall(text):
        return from_prose(markers[-1], numeric, first=True)
    tag = answer_tag(text)
    for part in (each[-TAIL:].strip() for each in (tag, text) if each):
        is_bare = len(part) < 200 and "\n" not in part and len(PROSE_WORD.findall(part)) <= 1
        if found := stated_answer(part, numeric):
            return found
        if is_bare and not numeric and not MATH_SPAN.search(part) and not is_placeholder(part):
            return part
        if found := concluding_answer(part, numeric):
            return found
    return None
