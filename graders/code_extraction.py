"""Finds the program in a response: fenced or not, a whole function or only its body."""

import ast
import re
import textwrap
import warnings
from collections.abc import Collection, Iterator

from dllm_bench.graders.markup import without_thinking

LONGEST_RESPONSE = 100_000
MOST_PIECES = 50
FENCE = re.compile(
    r"(?m)(?:```+|^~~~+)(?:[ \t]*[\w+-]*[ \t]*$|python3? )?|^\[/?(?:BEGIN|DONE|PYTHON)\]|</?answer>"
)
CODE_START = re.compile(
    r"(?m)^ ?(?=(?:async )?def \w|class \w+ ?[:(]|import \w|from [\w.]+ import |@\w|[\w, ]+ = )"
)
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
IMPORTS = (ast.Import, ast.ImportFrom)

warnings.filterwarnings("ignore", module="<answer>")  # as for `"\d"` in a model's code


def parse_prefix(source: str) -> tuple[list[ast.stmt], str]:
    """The leading top-level statements that are whole, and the text after them.

    A function with a syntax error goes as a whole: half of it must not pass for an answer.
    """
    lines = source.split("\n")
    stop = len(lines)
    for _ in range(MOST_PIECES):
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
    """The runs of code in a text that may hold prose too."""
    text = textwrap.dedent(text)
    for _ in range(MOST_PIECES):
        if not (start := CODE_START.search(text)):
            return
        statements, rest = parse_prefix(text[start.end() :])
        yield statements
        text = rest if statements else rest.partition("\n")[2]


def names(node: ast.AST, context: type[ast.expr_context]) -> set[str]:
    found = (each for each in ast.walk(node) if isinstance(each, ast.Name))
    return {each.id for each in found if isinstance(each.ctx, context)}


def defined(statements: list[ast.stmt]) -> set[str]:
    found = {each.name for each in statements if isinstance(each, DEFINITIONS)}
    assignments = (each for each in statements if isinstance(each, ast.Assign))
    return found.union(*(names(each, ast.Store) for each in assignments if is_function(each.value)))


def is_function(value: ast.expr) -> bool:
    return isinstance(value, ast.Lambda | ast.Name | ast.Attribute)


def without_examples(statements: list[ast.stmt], tested: Collection[str]) -> list[ast.stmt]:
    """Drop the answer's own examples, right or wrong, and prose that happens to parse."""
    kept: list[ast.stmt] = []
    from_examples: set[str] = set()
    own = defined(statements) & {*tested}
    for statement in statements:
        calls = (each.func for each in ast.walk(statement) if isinstance(each, ast.Call))
        called = {each.id for each in calls if isinstance(each, ast.Name)}
        is_example = (
            isinstance(statement, ast.Assert)
            or (isinstance(statement, ast.AnnAssign) and statement.value is None)
            or (isinstance(statement, ast.Expr) and "print" in called)
            or (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Name))
            or bool(called & {*own, "input"} or names(statement, ast.Load) & from_examples)
        )
        if is_example and not (isinstance(statement, DEFINITIONS) or defined([statement])):
            from_examples |= names(statement, ast.Store)
        else:
            kept.append(statement)
    return kept


def compiles(statements: list[ast.stmt]) -> bool:
    """A `return` outside a function parses, and fails only here."""
    try:
        compile(ast.Module(statements, []), "<answer>", "exec")
    except (SyntaxError, ValueError, RecursionError):
        return False
    return True


def completed(signature: str, part: str, tested: Collection[str]) -> list[ast.stmt] | None:
    """The prompt's function with `part` as its body, however that is indented."""
    head, body = signature.rstrip() + "\n", part.lstrip("\n")
    if not re.search(r"\b(?:return|yield)\b", body) and not body.startswith(("  ", "\t")):
        return None
    bare = [ast.dump(each) for each in parse_prefix(head)[0]]
    shifted = textwrap.indent(textwrap.dedent(body), "    ")
    for spelling in (body, "    " + body.lstrip(), shifted):
        statements = parse_prefix(head + spelling)[0]
        grown = [ast.dump(each) for each in statements[: len(bare) or None]] != bare
        is_whole = len(statements) >= len(bare) and compiles(statements)
        if grown and is_whole and defined(statements) & {*tested}:
            return statements
    return None


def extract_program(response: str, tested: Collection[str], signature: str = "") -> str | None:
    """`tested` holds the names that the tests use; the answer may continue `signature`."""
    if len(response) > LONGEST_RESPONSE:
        return None
    parts = FENCE.split(re.sub(r"\r\n?", "\n", without_thinking(response)))[:MOST_PIECES]
    found = [piece for part in parts for piece in pieces(part) if piece]
    # A piece that defines nothing is a usage example, unless it is a preamble.
    last = max((at for at, piece in enumerate(found) if defined(piece)), default=-1)
    statements = [
        statement
        for piece in found[: last + 1]
        if defined(piece) or any(isinstance(each, IMPORTS) for each in piece)
        for statement in piece
    ]
    if signature and not defined(statements) & {*tested}:
        # Fenced parts first: prose around them may speak of what is returned.
        bodies = (completed(signature, part, tested) for part in parts[1::2] + parts[::2])
        statements = next(filter(None, bodies), statements)
    try:
        return ast.unparse(ast.Module(without_examples(statements, tested), [])) or None
    except RecursionError:
        return None
