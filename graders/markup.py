"""Finds the parts of a response that its author marked: thinking, answer tags and boxes."""

import re
from typing import NamedTuple

LONGEST_BOX = 2000
BOXES_SEARCHED = 50

THINKING_START = re.compile(r"<think(?:ing)?>|<\|channel>thought")
THINKING_END = re.compile(r"(?:</think(?:ing)?>|<channel\|>)(?:\s*\n| (?! ))?")
BOX_START = re.compile(r"(?:\\?boxed|\\fbox)\s{0,3}\{|\\boxed +(?=[^\s{])")
# LLaDA sometimes writes `>` for the closing brace. Before an operand it is an inequality.
OPEN_BOX_END = re.compile(r"\n|(?<=[^\\])\$|\\[)\]]|(?<=>)(?! ?(?:[-\d(=$]|\\[a-z]|[a-zA-Z]\b))")
PLACEHOLDER = re.compile(
    r"(?:\\[lc]?dots|\\text|\\quad|\\boxed|your|final|answer|here|[^\w∞π]|_)*+", re.IGNORECASE
)


class Box(NamedTuple):
    content: str
    start: int
    stop: int


def outside_thinking(response: str) -> list[str]:
    """The passages before, between and after the thinking, which a chat template may open."""
    *closed, last = THINKING_END.split(response)
    parts = [*filter(THINKING_START.search, closed), last]
    return [THINKING_START.split(part, maxsplit=1)[0] for part in parts]


def without_thinking(response: str) -> str:
    """Return the text after the thinking. Thinking that never ends leaves no answer."""
    return outside_thinking(response)[-1]


def is_placeholder(text: str) -> bool:
    """Whether `text` only echoes a prompt's template, like `...` or `your answer here`."""
    return PLACEHOLDER.fullmatch(text) is not None


def answer_tag(response: str) -> str | None:
    """The content of the last <answer> tag, closed or not, that is not a placeholder."""
    for part in reversed(response.split("<answer>")[1:]):
        content = part.split("</answer")[0].strip()
        if not is_placeholder(content):
            return content
    return None


def braced(text: str, start: int) -> str | None:
    """The group whose opening brace is just before `start`; None if it never closes."""
    depth = 1
    for brace in re.finditer(r"\\.|[{}]", text[start : start + LONGEST_BOX]):
        if brace[0] == "{":
            depth += 1
        elif brace[0] == "}":
            depth -= 1
        if depth == 0:
            return text[start : start + brace.start()]
    return None


def boxes(response: str) -> list[Box]:
    """Every box that is not a placeholder. An unclosed box ends at `>` or with its line."""
    found = []
    for box in list(BOX_START.finditer(response))[-BOXES_SEARCHED:]:
        content = braced(response, box.end()) if box[0].endswith("{") else None
        if content is None:
            rest = response[box.end() : box.end() + LONGEST_BOX]
            content = OPEN_BOX_END.split(rest, maxsplit=1)[0]
            stop = box.end() + len(content)
        else:
            stop = box.end() + len(content) + 1
        content = re.split(r"</|<answer", content, maxsplit=1)[0].strip()
        if content.endswith(">") and not re.search(r"<[^<>]*>$", content.replace(" < ", "")):
            content = content[:-1].rstrip()
            content += "}" * (content.count("{") - content.count("}"))
        if not is_placeholder(content):
            found.append(Box(content, box.start(), stop))
    return found


def last_box(response: str) -> str | None:
    found = boxes(response)
    return found[-1].content if found else None


def marked_answer(response: str) -> str | None:
    """The last box of the answer tag, else the tag itself, else the last box anywhere."""
    tag = answer_tag(response)
    if tag is None:
        return last_box(response)
    return last_box(tag) or tag
