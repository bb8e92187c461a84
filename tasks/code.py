"""HumanEval and MBPP."""

from pydantic import Field

from dllm_bench.graders.assertions import check_tests
from dllm_bench.graders.base import Grader, Row
from dllm_bench.graders.code import HumanEvalGrader, MbppGrader
from dllm_bench.graders.sandbox import Sandbox
from dllm_bench.tasks.dataset import DatasetTask
from dllm_bench.tasks.files import Record
from dllm_bench.tasks.values import first_of, parsed, texts

SANDBOX_OPTIONS = frozenset({"time_limit", "memory_limit_mb", "allow_unsandboxed"})


class SandboxedTask(DatasetTask):
    grading_options = DatasetTask.grading_options | SANDBOX_OPTIONS

    time_limit: int = Field(10, ge=1)  # CPU seconds
    memory_limit_mb: int = Field(2048, ge=64)
    allow_unsandboxed: bool = False

    def sandbox(self) -> Sandbox:
        return Sandbox(self.time_limit, self.memory_limit_mb, self.allow_unsandboxed)


def mbpp_row(row: Row) -> Row:
    tests = first_of(row, "test_list")
    if isinstance(tests, str):  # a CSV cell holds a list's text, or the tests themselves
        tests = parsed(tests) if tests.lstrip().startswith("[") else [tests]
    if not (isinstance(tests, list) and tests and all(isinstance(test, str) for test in tests)):
        raise ValueError("test_list should be a list of assert statements")
    return texts(row, [], ["task_id", "text", "code", "test_setup_code"]) | {"test_list": tests}


def check_mbpp_tests(row: Row) -> None:
    check_tests([row["test_setup_code"], *row["test_list"]])


class HumanEval(SandboxedTask):
    required_columns = (("prompt",), ("test",), ("entry_point",))
    id_column = "task_id"

    def make_grader(self) -> Grader:
        return HumanEvalGrader(self.sandbox())

    def normalise(self, row: Row) -> Row:
        return texts(row, ["prompt", "test", "entry_point"], ["task_id", "canonical_solution"])

    def read_row(self, values: Row) -> Row:
        row = self.normalise(values)
        check_tests([row["test"], f"check({row['entry_point']})"])
        return row


class Mbpp(SandboxedTask):
    required_columns = (("text",), ("test_list",))
    id_column = "task_id"

    def make_grader(self) -> Grader:
        return MbppGrader(self.sandbox())

    def normalise(self, row: Row) -> Row:
        return mbpp_row(row)

    def read_row(self, values: Row) -> Row:
        row = self.normalise(values)
        check_mbpp_tests(row)
        return row

    def rows_and_examples(self, records: list[Record]) -> tuple[list[Row], list[Row]]:
        rows, examples = super().rows_and_examples(records)
        # MBPP's authors prompt with problems 2, 3 and 4.
        return rows, sorted(examples, key=lambda row: row["task_id"] == "1")
