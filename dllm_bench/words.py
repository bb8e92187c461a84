"""Small pieces of text that messages, notes and tables share."""

import json
from collections.abc import Iterable
from textwrap import shorten
from typing import Any

LONGEST_LIST = 400
LONGEST_OPTION = 40


def counted(count: int, noun: str) -> str:
    """As in "1 item" and "2 passes"."""
    if count == 1:
        return f"1 {noun}"
    return f"{count} {noun}es" if noun.endswith("s") else f"{count} {noun}s"


def comma_list(values: Iterable[object]) -> str:
    return shorten(", ".join(dict.fromkeys(map(str, values))), LONGEST_LIST, placeholder=" ...")


def option_text(key: str, value: Any) -> str:
    """As in "threshold=0.9". A long value keeps its end, which is where paths differ."""
    is_plain = isinstance(value, str) and value.isprintable()
    text = value if is_plain else json.dumps(value)
    if len(text) > LONGEST_OPTION:
        text = f"...{text[-LONGEST_OPTION:]}"
    return f"{key}={text}"
