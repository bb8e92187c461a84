"""Drops an answer's own examples, tests and demos, so that only the task's tests judge it."""

import ast
import sys
from collections.abc import Collection

from dllm_bench.graders.code_names import (
    DEFINITIONS,
    IMPORTS,
    assigned,
    closure,
    defined,
    global_names,
    names,
    needed_names,
)

TEST_RUNNERS = {"unittest", "pytest", "doctest"}


def packages(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.ImportFrom):
        return {(statement.module or "").partition(".")[0]}
    aliases = statement.names if isinstance(statement, ast.Import) else []
    return {alias.name.partition(".")[0] for alias in aliases}


def is_plain_example(statement: ast.stmt, tested_functions: set[str]) -> bool:
    """An assert, a print, a call of the tested function, or prose that happens to parse."""
    calls = (node.func for node in ast.walk(statement) if isinstance(node, ast.Call))
    called = {function.id for function in calls if isinstance(function, ast.Name)}
    return (
        isinstance(statement, ast.Assert)
        or (isinstance(statement, ast.AnnAssign) and statement.value is None)
        or (isinstance(statement, ast.Expr) and "print" in called)
        or (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Name))
        or bool(called & {*tested_functions, "input"})
    )


def assigns_needed_name(statement: ast.stmt, needed: set[str]) -> bool:
    """Whether the statement assigns to a needed name, as `f = cache(f)` or `memo[0] = 1` do."""
    targets = statement.targets if isinstance(statement, ast.Assign) else []
    return bool(assigned(statement).union(*map(global_names, targets)) & needed)


def optional_import(statement: ast.stmt) -> ast.stmt:
    """Wrap an import so that a missing package is ignored."""
    return ast.parse(f"try:\n {ast.unparse(statement)}\nexcept ImportError:\n pass").body[0]


def without_examples(statements: list[ast.stmt], tested: Collection[str]) -> list[ast.stmt]:
    """Drop the answer's own examples, right or wrong, whether or not a helper runs them."""
    functions = defined(statements)
    tested_functions = functions & set(tested)
    needed = needed_names(statements, tested)
    runners = set(TEST_RUNNERS)  # and the names that they are imported under
    callers = []
    for statement in statements:
        if packages(statement) & TEST_RUNNERS:
            runners |= assigned(statement)
        if defined([statement]):
            callers.append((global_names(statement), assigned(statement)))
    testing = runners | {name for name in functions - needed if name.lower().startswith("test")}
    runs_examples = closure(tested_functions | testing | {"input"}, callers)

    kept: list[ast.stmt] = []
    from_examples: set[str] = set()
    for statement in statements:
        reads = global_names(statement)
        sets = assigned(statement)
        if isinstance(statement, IMPORTS):
            # An example may import the answer from a file, or a package that only it uses.
            is_unneeded = not sets & needed and not packages(statement) <= sys.stdlib_module_names
            is_optional = is_unneeded or sets & functions
            kept.append(optional_import(statement) if is_optional else statement)
        elif isinstance(statement, DEFINITIONS) or defined([statement]):
            if sets & needed or not reads & (runners | from_examples):
                kept.append(statement)
        elif (
            is_plain_example(statement, tested_functions)
            or names(statement, ast.Load) & from_examples
            or (reads & runs_examples and not assigns_needed_name(statement, needed))
        ):
            from_examples |= sets
        else:
            kept.append(statement)
    return kept
