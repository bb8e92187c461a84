"""A user's own items, from a file, with a grader of their choice."""

import json
import re
from typing import Any, Literal

from dllm_bench.graders.base import Grader, Row
from dllm_bench.graders.code import MbppGrader
from dllm_bench.graders.judge_settings import JudgeSettings
from dllm_bench.graders.maths import MathsGrader
from dllm_bench.graders.story import StoryGrader
from dllm_bench.graders.text import ChoiceGrader, ContainsGrader, ExactGrader
from dllm_bench.tasks.code import SandboxedTask, mbpp_row
from dllm_bench.tasks.files import Columns
from dllm_bench.tasks.values import by_column_name, column_name, is_blank, text_of

PROMPT_NAMES = ("prompt", "question", "problem", "instruction", "input", "text")
ANSWER_NAMES = ("answer", "test_list", "tests", "target", "output", "label", "gold")
# Spellings that mean one number in one country or trade, and another, or a list, elsewhere.
LOCAL_NUMBER = re.compile(
    r"""[-−]?[$€£]?(?:
        \d+,\d{1,2} | \d+,\d{4,} | 0,\d+ | \d{1,3}(?:[.\s]\d{3})+,\d+  # a decimal comma
        | \d{1,3}(?:\.\d{3}){2,} | \d{1,3}(?:['’]\d{3})+(?:\.\d+)?  # other thousands marks
        | \d{1,2}(?:,\d\d)+,\d{3}(?:\.\d+)?
    )(?:\s?[€%])? | \(\$?\d+(?:\.\d+)?\) | [\d,.]+-  # an accountant's minus""",
    re.VERBOSE,
)
NOT_A_VALUE = re.compile(r"(?i:nan|n/?a|null|none|-+|\?+)|(?:[A-Za-z]{3,}:? )+[-$]?[\d.,]+")
SPREADSHEET_ERROR = re.compile(r"#(?:N/A|REF!|VALUE!|DIV/0!|NAME\?|NUM!|#+)")


def pick(row: Row, names: tuple[str, ...], option: str) -> Any:
    """The value under the first of `names`, or else under the only other one that is there."""
    present = [name for name in names if not is_blank(row.get(name))]
    if not present:
        raise ValueError(f"it has no {' or '.join(names)}")
    if len(present) > 1 and present[0] != names[0]:
        raise ValueError(f"it has both {present[0]} and {present[1]}; choose with task.{option}=")
    return row[present[0]]


class Custom(SandboxedTask):
    id_column = "id"
    grading_options = SandboxedTask.grading_options | {"grader", "judge"}

    grader: Literal["maths", "exact", "contains", "choice", "code", "story"] = "maths"
    prompt_column: str | None = None
    answer_column: str | None = None
    judge: JudgeSettings

    def make_grader(self) -> Grader:
        if self.grader == "code":
            return MbppGrader(self.sandbox())
        if self.grader == "story":
            return StoryGrader(self.judge)
        plain = (MathsGrader(), ExactGrader(), ContainsGrader(), ChoiceGrader())
        return next(each for each in plain if each.name == self.grader)

    def columns(self) -> Columns:
        prompts = (column_name(self.prompt_column),) if self.prompt_column else PROMPT_NAMES
        answers = (column_name(self.answer_column),) if self.answer_column else ANSWER_NAMES
        return (prompts,) if self.grader == "story" else (prompts, answers)

    def read_row(self, values: Row) -> Row:
        prompts, *answers = self.columns()
        # The other columns stay, for task.prompt to use.
        row = json.loads(json.dumps(by_column_name(values), default=str))
        picked = {"prompt": text_of(pick(row, prompts, "prompt_column"))}
        if answers:
            answer = pick(row, answers[0], "answer_column")
            picked["answer"] = answer if self.grader == "code" else text_of(answer).strip()
        if is_blank(row.get("id")):
            row.pop("id", None)
        self.normalise(row | picked)
        return row | picked

    def normalise(self, row: Row) -> Row:
        if self.grader == "story":
            return row
        if self.grader == "code":
            return mbpp_row(row | {"test_list": row["answer"]})
        answer = text_of(row["answer"])
        if SPREADSHEET_ERROR.fullmatch(answer):
            raise ValueError(f"its answer is a spreadsheet's error, {answer}")
        if self.grader == "maths" and LOCAL_NUMBER.fullmatch(answer):
            raise ValueError(
                f"its answer {answer!r} can be read in two ways. Write a number as -1234.5, "
                "and a list with spaces, as 2, 5"
            )
        if self.grader == "maths" and NOT_A_VALUE.fullmatch(answer):
            raise ValueError(
                f"its answer {answer[:40]!r} is not a value; for text, use task.grader=exact"
            )
        if self.grader == "choice":
            if not (letter := re.fullmatch(r"\(?([A-Za-z])[.)]?", answer)):
                raise ValueError(f"its answer {answer[:40]!r} is not an option's letter")
            return {"answer": letter[1].upper()}
        return {"answer": answer}
