"""Which names a program's top-level statements set, read and depend on."""

import ast
from collections.abc import Collection

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
DEFINITIONS = (*FUNCTIONS, ast.ClassDef)
IMPORTS = (ast.Import, ast.ImportFrom)
CALLABLES = (ast.Lambda, ast.Name, ast.Attribute)  # what `f = ...` may define a function with


def names(node: ast.AST, context: type[ast.expr_context]) -> set[str]:
    found = (child for child in ast.walk(node) if isinstance(child, ast.Name))
    return {child.id for child in found if isinstance(child.ctx, context)}


def defined(statements: list[ast.stmt]) -> set[str]:
    """The names of the functions and classes."""
    found = {statement.name for statement in statements if isinstance(statement, DEFINITIONS)}
    assignments = (node for node in statements if isinstance(node, ast.Assign))
    aliases = (node for node in assignments if isinstance(node.value, CALLABLES))
    return found.union(*(names(node, ast.Store) for node in aliases))


def assigned(statement: ast.stmt) -> set[str]:
    """The names that a top-level statement sets."""
    if isinstance(statement, DEFINITIONS):
        return {statement.name}
    if isinstance(statement, IMPORTS):
        return {alias.asname or alias.name.partition(".")[0] for alias in statement.names}
    return names(statement, ast.Store)


def global_names(node: ast.AST) -> set[str]:
    """The names that `node` reads, less the local variables of its functions."""
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Load) else set()
    if not isinstance(node, (*FUNCTIONS, ast.Lambda)):
        return set().union(*map(global_names, ast.iter_child_nodes(node)))
    inside = list(ast.walk(node))
    local = names(node, ast.Store) | {child.arg for child in inside if isinstance(child, ast.arg)}
    nested = (child for child in inside[1:] if isinstance(child, DEFINITIONS + IMPORTS))
    local.update(*map(assigned, nested))
    declared = {name for child in inside if isinstance(child, ast.Global) for name in child.names}
    return (names(node, ast.Load) - local) | names(node.args, ast.Load) | declared


def needed_names(statements: list[ast.stmt], tested: Collection[str]) -> set[str]:
    """The tested names, and all that they depend on."""
    links = [(assigned(statement), global_names(statement)) for statement in statements]
    return closure(set(tested), links)


def closure(start: set[str], links: list[tuple[set[str], set[str]]]) -> set[str]:
    """Grow `start` along the links: any name on a link's left adds all names on its right."""
    found = set(start)
    while True:
        size = len(found)
        for left, right in links:
            if left & found:
                found |= right
        if len(found) == size:
            return found
