"""Finds the lines of a user's code that an error came from."""

import linecache
import sys
from collections.abc import Iterable
from pathlib import Path
from textwrap import shorten
from traceback import walk_tb
from types import FrameType
from typing import NamedTuple

from dllm_bench.errors import BenchError, first_line

# Users add to these parts of the package, and edit them.
EXTENSIBLE = ("dllm_bench.decoders.", "dllm_bench.graders.", "dllm_bench.tasks.")
LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
MAX_CALLERS = 3


class Place(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    @property
    def source(self) -> str:
        linecache.checkcache(self.file)
        return shorten(linecache.getline(self.file, self.line), 120)


def is_user_code(frame: FrameType, module: str) -> bool:
    """The package of `module` is the user's even if it is installed."""
    name = frame.f_globals.get("__name__", "")
    package = name.partition(".")[0]
    if package in ("dllm_bench", "hydra_plugins"):
        return name.startswith(EXTENSIBLE)
    if package == module.partition(".")[0]:
        return True
    is_installed = not LIBRARY_FOLDERS.isdisjoint(Path(frame.f_code.co_filename).parts)
    return not is_installed and package not in sys.stdlib_module_names


def user_places(frames: Iterable[tuple[FrameType, int]], module: str = "") -> list[Place]:
    return [
        Place(frame.f_code.co_filename, line)
        for frame, line in frames
        if is_user_code(frame, module)
    ]


def places_of(error: BaseException, module: str = "") -> list[Place]:
    """The user's lines in the error's traceback, from the outermost call inwards."""
    places = user_places(walk_tb(error.__traceback__), module)
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        places.append(Place(error.filename, error.lineno))
    if not places and error.__cause__:
        return places_of(error.__cause__, module)
    return places


def located(text: str, places: list[Place]) -> str:
    """`text`, followed by the innermost place with its source, and then by its callers."""
    if not places:
        return text
    innermost, *callers = dict.fromkeys(reversed(places))
    where = f"at {innermost}"
    if innermost.source:
        where += f", `{innermost.source}`"
    if len(callers) > MAX_CALLERS:
        callers = [*callers[: MAX_CALLERS - 1], callers[-1]]
    for caller in callers:
        where += f", called from {caller}"
    return f"{text} ({where})"


def cause_of(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return "it called sys.exit()"
    if isinstance(error, BenchError):
        return str(error).removesuffix(".")
    return first_line(error).removesuffix(".")


def explain(error: BaseException, module: str = "") -> str:
    """An error of a user's code in one line, with its place."""
    return located(cause_of(error), places_of(error, module))
