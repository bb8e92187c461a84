"""Finds the program in a response: fenced or not, a whole function or only its body."""

import ast
import builtins
import re
import textwrap
import warnings
from collections.abc import Collection, Iterator

from dllm_bench.graders.code_examples import without_examples
from dllm_bench.graders.code_names import IMPORTS, assigned, defined, global_names, needed_names

LONGEST_RESPONSE = 100_000
MAX_PIECES = 50
FENCE = r"(?:```+|^~~~+)(?:[ \t]*[\w+-]*[ \t]*$|python3? )?|^\[/?(?:BEGIN|DONE|PYTHON)\]|</?answer>"
STRING = r"""(?s:"{3}.*?"{3}|'{3}.*?'{3})|(?<![\w"'])[rf]?(?:"[^"\n]{0,200}"|'[^'\n]{0,200}')"""
STRING_OR_FENCE = re.compile(rf"(?m)(?P<fence>{FENCE})|{STRING}")
NEXT_DOCSTRING = re.compile(r"""\)(?: *->.*)?:\s*(?:"{3}|'{3})$""")
CODE_START = re.compile(
    r"(?m)^ ?(?=(?:async )?def \w|class \w+ ?[:(]|import \w|from [\w.]+ import |@\w|[\w, ]+ = "
    r"""|\w+=[-\d\[{("']|\w+: (?:int|float|str|bool|list|dict|set|tuple)\b.* = )"""
)

warnings.filterwarnings("ignore", module="<answer>")  # as for `"\d"` in a model's code


def parse_prefix(source: str) -> tuple[list[ast.stmt], str]:
    """Return the leading top-level statements that parse, and the text after them.

    A function with a syntax error is dropped entirely, so that half of it cannot pass the tests.
    """
    lines = source.split("\n")
    stop = len(lines)
    for _ in range(MAX_PIECES):
        try:
            return ast.parse("\n".join(lines[:stop]), "<answer>").body, "\n".join(lines[stop:])
        except SyntaxError as error:
            stop = max(0, min(error.lineno or 1, stop) - 1)
        except (ValueError, MemoryError, RecursionError):
            break
        while stop and lines[stop][:1] in ("", " ", "\t", "#"):
            stop -= 1
    return [], source


def pieces(text: str) -> Iterator[list[ast.stmt]]:
    """Yield each stretch of code in a text that may also hold prose."""
    text = textwrap.dedent(text)
    for _ in range(MAX_PIECES):
        start = CODE_START.search(text)
        if start is None:
            return
        statements, rest = parse_prefix(text[start.end() :])
        yield statements
        text = rest if statements else rest.partition("\n")[2]


def split_at_fences(text: str) -> list[str]:
    """Split at Markdown code fences, except those inside one of the program's strings."""
    parts = []
    start = 0
    found = STRING_OR_FENCE.search(text)
    while found:
        position = found.end()
        if found["fence"]:
            parts.append(text[start : found.start()])
            start = position
        elif NEXT_DOCSTRING.search(found[0][-300:]):  # so this string was never closed
            position = found.start() + 3
        found = STRING_OR_FENCE.search(text, position)
    return [*parts, text[start:]]


def with_missing_names(
    found: list[list[ast.stmt]], program: list[ast.stmt], tested: Collection[str]
) -> list[ast.stmt]:
    """Add the pieces that set a name which the program reads and never sets, like a constant."""
    for _ in found:
        missing = needed_names(program, tested).difference(*map(assigned, program), dir(builtins))
        setters = (piece for piece in found if missing & set().union(*map(assigned, piece)))
        piece = next(filter(compiles, setters), None)
        if piece is None:
            break
        # The piece goes first, unless it calls the program's own functions.
        uses_program = any(global_names(statement) & defined(program) for statement in piece)
        program = program + piece if uses_program else piece + program
    return program


def compiles(statements: list[ast.stmt]) -> bool:
    """Parsing is not enough: a `return` outside a function fails only when it is compiled."""
    try:
        compile(ast.Module(statements, []), "<answer>", "exec")
    except (SyntaxError, ValueError, RecursionError):
        return False
    return True


def with_signature(signature: str, part: str, tested: Collection[str]) -> list[ast.stmt] | None:
    """The prompt's function with `part` as its body, however that is indented."""
    head = signature.rstrip() + "\n"
    body = part.lstrip("\n")
    if not re.search(r"\b(?:return|yield)\b", body) and not body.startswith(("  ", "\t")):
        return None
    bare = [ast.dump(statement) for statement in parse_prefix(head)[0]]
    shifted = textwrap.indent(textwrap.dedent(body), "    ")
    for spelling in (body, "    " + body.lstrip(), shifted):
        statements = parse_prefix(head + spelling)[0]
        beginning = statements[: len(bare)] if bare else statements
        has_grown = [ast.dump(statement) for statement in beginning] != bare
        is_whole = len(statements) >= len(bare) and compiles(statements)
        if has_grown and is_whole and defined(statements) & {*tested}:
            return statements
    return None


def extract_program(response: str, tested: Collection[str], signature: str = "") -> str | None:
    """`tested` holds the names that the tests use; the answer may continue `signature`."""
    if len(response) > LONGEST_RESPONSE:
        return None
    parts = split_at_fences(re.sub(r"\r\n?", "\n", response))[:MAX_PIECES]
    found = [piece for part in parts for piece in pieces(part) if piece]
    # A piece that defines nothing is a usage example, unless it holds imports.
    last = max((index for index, piece in enumerate(found) if defined(piece)), default=-1)
    statements = [
        statement
        for piece in found[: last + 1]
        if defined(piece) or any(isinstance(node, IMPORTS) for node in piece)
        for statement in piece
    ]
    if signature and not defined(statements) & {*tested}:
        # Fenced parts first: prose around them may speak of what is returned.
        bodies = (with_signature(signature, part, tested) for part in parts[1::2] + parts[::2])
        statements = next(filter(None, bodies), statements)
    try:
        statements = with_missing_names(found, statements, tested)
        return ast.unparse(ast.Module(without_examples(statements, tested), [])) or None
    except RecursionError:
        return None
