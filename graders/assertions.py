"""Finds the assertions in a code task's tests, and rewrites them to report that they ran."""

import ast
import re
import warnings
from importlib.util import find_spec

from dllm_bench.graders.code_names import DEFINITIONS, FUNCTIONS, IMPORTS, assigned, closure, names

RECORDER = "__assertions__"  # the program's name for the harness's `Assertions` object
ASSERTING_CALL = re.compile(r"assert\w*|raises|warns")  # unittest's, NumPy's and pytest's
FAILING_CALLS = ("exit", "fail")
RUNNERS = ("unittest.main", "pytest.main")

warnings.filterwarnings("ignore", module="<tests>")  # as for `"\d"` in a test


def called_name(node: ast.AST) -> str:
    if not isinstance(node, ast.Call):
        return ""
    return getattr(node.func, "attr", None) or getattr(node.func, "id", "")


def always_fails(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Assert):
        return isinstance(statement.test, ast.Constant) and not statement.test.value
    if isinstance(statement, ast.Expr):
        return called_name(statement.value) in FAILING_CALLS
    return isinstance(statement, ast.Raise)


def is_main_guard(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"


def is_assertion(node: ast.AST, helpers: set[str]) -> bool:
    """An `assert` that can fail, a library's assertion, or a branch that raises.

    A call of one of the tests' own `helpers` does not count, even if it is named `assert_...`.
    """
    if isinstance(node, ast.Assert):
        is_true = isinstance(node.test, ast.Constant) and node.test.value
        return not (is_true or isinstance(node.test, ast.Tuple))
    if isinstance(node, ast.If | ast.Try):
        return any(map(always_fails, node.body + node.orelse)) and not is_main_guard(node)
    name = called_name(node)
    return name not in helpers and ASSERTING_CALL.fullmatch(name) is not None


def helper_names(tests: list[str]) -> set[str]:
    return set(re.findall(r"\bdef +(\w+)", "\n".join(tests)))


def is_test(node: ast.AST) -> bool:
    """Whether pytest or unittest would collect this function or class."""
    if isinstance(node, ast.ClassDef):
        is_case = any("TestCase" in ast.unparse(base) for base in node.bases)
        return is_case or node.name.startswith("Test")
    return isinstance(node, FUNCTIONS) and node.name.startswith("test")


def recorder_call(method: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Attribute(ast.Name(RECORDER), method), list(arguments), [])


class Instrumenter(ast.NodeTransformer):
    def __init__(self, helpers: set[str]) -> None:
        self.helpers = helpers

    def visit(self, node: ast.AST) -> ast.AST | list[ast.AST]:
        if isinstance(node, ast.Expr | ast.Raise):
            calls = (child for child in ast.walk(node) if called_name(child) == "main")
            if any(ast.unparse(call).startswith(RUNNERS) for call in calls):
                return ast.Pass()  # it would exit; the harness runs the tests in its place
        asserts = is_assertion(node, self.helpers)
        self.generic_visit(node)
        if isinstance(node, ast.If) and is_main_guard(node):
            node.test = ast.Constant(True)
        elif isinstance(node, FUNCTIONS) and is_test(node):
            node.body.insert(0, ast.Expr(recorder_call("enter", ast.Constant(node.name))))
        elif asserts and isinstance(node, ast.Assert):
            node.test = recorder_call("check", node.test)
        elif asserts and isinstance(node, ast.Call):
            return recorder_call("count", node)
        elif asserts:
            return [ast.Expr(recorder_call("count")), node]
        return node


def instrumented(tests: list[str]) -> list[str]:
    """Rewrite the tests to report their assertions, and to run any test that nothing calls."""
    instrumenter = Instrumenter(helper_names(tests))
    sources = []
    to_run = []
    for source in tests:
        try:
            tree = ast.parse(source, "<tests>")
        except (SyntaxError, ValueError):
            return tests  # the harness meets the same error, and fails the program
        definitions = (node for node in tree.body if isinstance(node, DEFINITIONS))
        to_run += [node.name for node in definitions if is_test(node)]
        instrumenter.visit(tree)
        sources.append(ast.unparse(ast.fix_missing_locations(tree)))
    return [*sources, f"{RECORDER}.run_tests({to_run!r}, globals())"]


def statements_of(tests: list[str]) -> list[ast.stmt]:
    try:
        return [node for source in tests for node in ast.parse(source, "<tests>").body]
    except SyntaxError as error:
        text = (error.text or "").strip()
        raise ValueError(f"its tests are not valid Python ({error.msg}: {text!r:.60})") from None


def names_set_by(tests: list[str]) -> set[str]:
    """The tests' own functions and variables. Their classes and imports are the program's too."""
    try:
        statements = statements_of(tests)
    except ValueError:
        return set()  # the harness meets the same error, and fails the program
    found: set[str] = set()
    for statement in statements:
        if not isinstance(statement, (ast.ClassDef, *IMPORTS)):
            found |= assigned(statement)
    return found


def reached(statements: list[ast.stmt]) -> list[ast.stmt]:
    """The statements that can run: all but the definitions that no running code names."""
    helpers = [node for node in statements if isinstance(node, DEFINITIONS) and not is_test(node)]
    running = [node for node in statements if node not in helpers]
    links = [({helper.name}, names(helper, ast.Load)) for helper in helpers]
    used = closure(names(ast.Module(running, []), ast.Load), links)
    return running + [helper for helper in helpers if helper.name in used]


def has_uncalled_check(tests: list[str]) -> bool:
    """Whether the tests have HumanEval's form, which leaves `check(candidate)` to its caller."""
    statements = statements_of(tests)
    checks = [node for node in statements if isinstance(node, FUNCTIONS) and node.name == "check"]
    return bool(checks) and checks[0] not in reached(statements)


def calling_check(tests: list[str], entry_point: str) -> list[str]:
    # The function is looked up first, because the tests may define the same name.
    return [f"__candidate__ = {entry_point}", *tests, "check(__candidate__)"]


def check_tests(tests: list[str]) -> None:
    """Raise ValueError if these tests cannot tell a right program from a wrong one."""
    statements = statements_of(tests)
    for statement in statements:
        if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Compare):
            raise ValueError(
                f"its test {ast.unparse(statement)!r:.60} asserts nothing. Put `assert` before it"
            )
    used = names(ast.Module(statements, []), ast.expr_context)
    if "pytest" in used and not find_spec("pytest"):
        raise ValueError("its tests use pytest, which is not installed")
    for test in filter(is_test, statements):
        check_arguments(test, used)
    if has_uncalled_check(tests):
        raise ValueError(
            "nothing calls the `check` of its tests, so no assertion in it would run. Call it, or "
            "name the function to pass to it in a column entry_point"
        )
    running = ast.walk(ast.Module(reached(statements), []))
    helpers = helper_names(tests)
    if not any(is_assertion(node, helpers) for node in running):
        raise ValueError(
            "no assertion of its tests would run, so any program would pass. Write `assert` "
            "statements, `test_` functions or a unittest.TestCase, and call any other function "
            "that holds assertions"
        )


def check_arguments(test: ast.stmt, used: set[str]) -> None:
    is_class = isinstance(test, ast.ClassDef)
    for function in test.body if isinstance(test, ast.ClassDef) else [test]:
        if isinstance(function, FUNCTIONS) and is_test(function) and function.name not in used:
            needed = len(function.args.args) - len(function.args.defaults) - is_class
            is_patched = any("patch" in ast.unparse(node) for node in function.decorator_list)
            if needed > 0 and not is_patched:
                raise ValueError(
                    f"its test {function.name} takes arguments, and pytest's fixtures and "
                    "parameters are not supported. Call it, or write plain `assert` statements"
                )
