"""Runs inside the sandbox, with the standard library only: sets limits, then runs the program.

The job comes on standard input. The report goes to the original standard output, and holds the
job's secret only if an assertion ran and the last test has ended, which an early exit cannot bring
about.
"""

import json
import os
import sys
import types
from typing import Any


class Assertions:
    """The tests report to this, as `assertions.instrumented` rewrites them."""

    def __init__(self) -> None:
        self.ran = False
        self.failed = False
        self.entered: set[str] = set()

    def count(self, value: object = None) -> object:
        self.ran = True
        return value

    def check(self, condition: object) -> bool:
        holds = bool(condition)
        self.ran = True
        if not holds:
            self.failed = True
        return holds

    def enter(self, test: str) -> None:
        self.entered.add(test)

    def run_tests(self, names: list[str], namespace: dict[str, Any]) -> None:
        for name in names:
            if isinstance(namespace[name], type):
                run_test_class(namespace[name])
            elif name not in self.entered:
                run_test(namespace[name])

    def conclude(self) -> None:
        if self.failed:
            raise AssertionError("an assertion failed, and the tests caught the error")
        if not self.ran:
            raise AssertionError("no assertion of the tests ran")


def run_test(test: Any) -> None:
    result = test()
    if isinstance(result, types.CoroutineType):
        import asyncio

        asyncio.run(result)


def run_test_class(tests: Any) -> None:
    import unittest

    if issubclass(tests, unittest.TestCase):
        result = unittest.TestResult()
        unittest.defaultTestLoader.loadTestsFromTestCase(tests).run(result)
        faults = result.errors + result.failures
        if faults:
            _, trace = faults[0]
            raise AssertionError(trace.strip().splitlines()[-1])
        return
    if hasattr(tests, "setup_class"):
        tests.setup_class()
    for name in dir(tests):
        if name.startswith("test") and callable(getattr(tests, name)):
            instance = tests()
            test = getattr(instance, name)
            setup = getattr(instance, "setup_method", None)
            if setup and setup.__code__.co_argcount > 1:  # pytest lets it take the test
                setup(test)
            elif setup:
                setup()
            run_test(test)


def execute_tests(job: dict[str, Any], program: dict[str, Any]) -> None:
    # Where both use a name, such as `check`, the tests must not replace the program's own.
    namespace = program if program.keys().isdisjoint(job["test_names"]) else dict(program)
    assertions = namespace[job["recorder"]] = Assertions()
    for source in job["tests"]:
        exec(compile(source, "<tests>", "exec"), namespace)
        program.update(namespace | program)  # the program may use what the tests set up
    assertions.conclude()


def main() -> None:
    job = json.load(sys.stdin)
    report = os.dup(1)
    # These are looked up first, because the program may replace them.
    write = os.write
    leave = os._exit
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # or the program could read the job again
    # The package is not readable in the sandbox, so confinement.py comes as text.
    confinement: dict[str, Any] = {}
    exec(job["confinement"], confinement)
    confinement["confine"](job)
    write(report, b"started\n")
    # Under another name than __main__, so that an answer's own demonstration does not run.
    module = sys.modules["solution"] = types.ModuleType("solution")
    try:
        for source in job["sources"]:
            exec(compile(source, "<program>", "exec"), module.__dict__)
        if job["tests"]:
            execute_tests(job, module.__dict__)
        outcome = job["secret"]
    except BaseException as error:
        outcome = f"{type(error).__name__}: {error}"[:200]
    write(report, outcome.encode(errors="replace"))
    leave(0)


if __name__ == "__main__":
    main()
