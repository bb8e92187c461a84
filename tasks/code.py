"""HumanEval and MBPP."""

from typing import Any

from pydantic import Field

from dllm_bench.graders.assertions import check_tests
from dllm_bench.graders.base import Grader, Row
from dllm_bench.graders.code import (
    HumanEvalGrader,
    MbppGrader,
    humaneval_tests,
    mbpp_tests,
    runnable,
)
from dllm_bench.graders.code_extraction import parse_prefix
from dllm_bench.graders.code_names import defined
from dllm_bench.graders.sandbox import Sandbox
from dllm_bench.tasks.dataset import DatasetTask
from dllm_bench.tasks.files import Record
from dllm_bench.tasks.values import first_of, is_blank, parsed, text_of, texts

SANDBOX_OPTIONS = frozenset({"time_limit", "memory_limit_mb", "allow_unsandboxed"})
# The columns of MBPP and HumanEval that grading reads, or that no one would expect it to.
CODE_COLUMNS = frozenset(
    {"test_imports", "test_setup_code", "entry_point", "challenge_test_list"}
    | {"code", "canonical_solution", "source_file"}
)


class SandboxedTask(DatasetTask):
    grading_options = DatasetTask.grading_options | SANDBOX_OPTIONS

    time_limit: int = Field(10, ge=1)  # CPU seconds
    memory_limit_mb: int = Field(2048, ge=64)
    allow_unsandboxed: bool = False

    def sandbox(self) -> Sandbox:
        return Sandbox(self.time_limit, self.memory_limit_mb, self.allow_unsandboxed)


def python_sources(value: Any, column: str) -> list[str]:
    if isinstance(value, str):  # a CSV cell holds a list's text, or the source itself
        value = parsed(value) if value.lstrip().startswith("[") else [value]
    if not (isinstance(value, list) and all(isinstance(source, str) for source in value)):
        raise ValueError(f"{column} should be a list of Python statements")
    return value


def mbpp_row(row: Row) -> Row:
    tests = python_sources(first_of(row, "test_list"), "test_list")
    if not tests:
        raise ValueError("test_list should be a list of assert statements")
    picked = texts(row, [], ["task_id", "text", "code", "test_setup_code"]) | {"test_list": tests}
    picked["text"] = picked["text"] or text_of(row.get("prompt"))  # sanitized MBPP's name for it
    if not is_blank(row.get("test_imports")):
        imports = python_sources(row["test_imports"], "test_imports")
        if imports:  # a row without any keeps its hash
            picked["test_imports"] = imports
    return picked


def is_signature(prompt: str, entry_point: str) -> bool:
    """Whether a prompt is Python that the answer may continue, as HumanEval's are."""
    statements, rest = parse_prefix(runnable(prompt))
    return not rest.strip() and entry_point in defined(statements)


def custom_code_row(row: Row) -> Row:
    """A user's row, whose tests have MBPP's form or HumanEval's."""
    picked = mbpp_row(row | {"test_list": row["answer"]})
    entry_point = text_of(row.get("entry_point")).strip()
    if entry_point:
        picked["entry_point"] = entry_point
        if is_signature(row.get("prompt", ""), entry_point):
            picked["signature"] = row["prompt"]
    return picked


def check_mbpp_tests(row: Row) -> None:
    check_tests([*row.get("test_imports", []), *mbpp_tests(row)])


class HumanEval(SandboxedTask):
    required_columns = (("prompt",), ("test",), ("entry_point",))
    id_column = "task_id"

    def make_grader(self) -> Grader:
        return HumanEvalGrader(self.sandbox())

    def normalise(self, row: Row) -> Row:
        return texts(row, ["prompt", "test", "entry_point"], ["task_id", "canonical_solution"])

    def read_row(self, values: Row) -> Row:
        row = self.normalise(values)
        check_tests(humaneval_tests(row))
        return row


class Mbpp(SandboxedTask):
    required_columns = (("text", "prompt"), ("test_list",))
    other_columns = CODE_COLUMNS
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
