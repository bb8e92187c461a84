"""Finds text that was damaged before it was saved: LaTeX read as escapes, and cut emoji."""

import json
import re
from typing import Any

ESCAPES = {"\a": "a", "\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t", "\v": "v"}
# What is left of a LaTeX command whose backslash and first letter became a control character.
BROKEN_COMMAND = re.compile(
    r"""(?: \x08[a-z]+ | \a(?:lpha|ngle|pprox|rc[a-z]+) | \v(?:ec|ar[a-z]+|dots)
        | \f(?:rac|orall|box)
        | \t(?:imes|heta|ilde|riangle[a-z]*|herefore|(?:ext[a-z]*|frac|binom)(?=\{))
        | \r(?:ight[a-z]*|angle|floor|ceil)
    )(?![a-zA-Z])""",
    re.VERBOSE,
)
# These remains may also be the first word of a line, so they are only a guess.
LIKELY_COMMAND = re.compile(
    r"(?:\n(?:eq(?![ ]*[=.(:,_\[])|abla|otin|leq|geq|mid(?=[ ]\w))|\rho)(?![a-zA-Z])"
)
STRAY_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")
# A single mathematical value has no use for a tab, and no line of it starts with these words.
INSIDE_A_VALUE = re.compile(r"[\t\r][a-z]|\n(?:e|eg|i|ot|u)(?![a-zA-Z.]| *=)")


def describe_escape(found: str, what: str) -> str:
    control = found[0]
    rest = found[1:]
    fault = f"its {what} holds a control character, U+{ord(control):04X}"
    if control in ESCAPES and rest:
        command = f"\\{ESCAPES[control]}{rest}"
        fault += f", where {command} was probably meant. In JSON, double the backslash: \\{command}"
    return fault


def check_escapes(text: str, what: str, *further_signs: re.Pattern[str]) -> None:
    """Refuse LaTeX whose backslash became an escape."""
    for sign in (BROKEN_COMMAND, *further_signs):
        found = sign.search(text)
        if found:
            raise ValueError(
                f"{describe_escape(found[0], what)}. If the text is meant as it is, pass "
                "task.allow_control_characters=true"
            )


def suspected_escape(prompt: str) -> str | None:
    """Describes what may be damaged LaTeX, or may as well be a line break."""
    found = LIKELY_COMMAND.search(prompt)
    return describe_escape(found[0], "prompt") if found else None


def check_text_answer(answer: str) -> None:
    check_escapes(answer, "answer", STRAY_CONTROL)


def check_maths_answer(answer: str) -> None:
    working, _, final = answer.rpartition("####")
    check_escapes(working, "answer")
    signs = [LIKELY_COMMAND, STRAY_CONTROL]
    if len(final.strip().split("\n")) < 3:  # one value, and no worked solution
        signs.append(INSIDE_A_VALUE)
    check_escapes(final, "answer", *signs)


def check_characters(values: Any) -> None:
    try:
        json.dumps(values, ensure_ascii=False, default=str).encode()
    except UnicodeEncodeError as error:
        raise ValueError(
            f"it holds half of a character, \\u{ord(error.object[error.start]):04x}, as when text "
            "is cut inside an emoji. Remove it"
        ) from None
