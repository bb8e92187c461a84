"""GSM8K and MATH500."""

from dllm_bench.graders.base import Grader, Row
from dllm_bench.graders.maths import Gsm8kGrader, Math500Grader
from dllm_bench.tasks.damage import check_maths_answer
from dllm_bench.tasks.dataset import DatasetTask
from dllm_bench.tasks.values import texts


class MathsTask(DatasetTask):
    has_numeric_answers = True

    def read_row(self, values: Row) -> Row:
        row = self.normalise(values)
        if not self.allow_control_characters:
            check_maths_answer(row["answer"])
        return row


class Gsm8k(MathsTask):
    required_columns = (("question",), ("answer",))

    def make_grader(self) -> Grader:
        return Gsm8kGrader()

    def normalise(self, row: Row) -> Row:
        return texts(row, required=["answer"], optional=["question"])


class Math500(MathsTask):
    required_columns = (("problem",), ("answer",))
    other_columns = frozenset({"subject", "level"})

    def make_grader(self) -> Grader:
        return Math500Grader()

    def normalise(self, row: Row) -> Row:
        return texts(row, required=["answer"], optional=["problem", "solution"])
