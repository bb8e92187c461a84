"""WritingPrompts, whose prompts come tagged, pre-tokenised and repeated once for each story."""

import re

from dllm_bench.errors import DataError
from dllm_bench.graders.base import Grader, Row
from dllm_bench.graders.judge_settings import JudgeSettings
from dllm_bench.graders.story import StoryGrader
from dllm_bench.hashing import digest
from dllm_bench.tasks.dataset import DatasetTask
from dllm_bench.tasks.files import Record
from dllm_bench.tasks.values import first_of, text_of

TAG = re.compile(r"\[ ?([A-Za-z]{2}) ?\]|^ ?[({] ?([A-Za-z]{2}) ?[)}]")
# Posts that need an image or a video, or that ask for no story.
NOT_STORY_PROMPTS = {"IP", "MP", "OT", "PI", "CC", "PM"}
DETOKENISING = [
    (r"<newline>|\s+", " "),
    (r"`` ?|“ ", '"'),
    (r" ?''| ”", '"'),
    (r" ?’ (?=(?:s|t|d|m|re|ve|ll)\b)", "'"),
    (r"(?i) (?=n't\b|'(?:s|d|m|re|ve|ll)\b)", ""),
    (r" (?=[.,;:!?%)\]])", ""),
    (r"(?<=[(\[$]) ", ""),
    (r" {2,}", " "),
]


def detokenise(text: str) -> str:
    for pattern, replacement in DETOKENISING:
        text = re.sub(pattern, replacement, text)
    return text.lstrip(" :-").rstrip()


class WritingPrompts(DatasetTask):
    required_columns = (("prompt",),)
    other_columns = frozenset({"story"})
    id_column = "id"
    grading_options = DatasetTask.grading_options | {"judge"}

    judge: JudgeSettings

    def make_grader(self) -> Grader:
        return StoryGrader(self.judge)

    def read_row(self, values: Row) -> Row:
        raw = text_of(first_of(values, "prompt"))
        tag = TAG.search(raw)
        prompt = detokenise(TAG.sub("", raw))
        return {
            "id": digest(prompt.casefold())[:12],
            "tag": (tag[1] or tag[2]).upper() if tag else "",
            "prompt": prompt,
        }

    def rows_and_examples(self, records: list[Record]) -> tuple[list[Row], list[Row]]:
        distinct: dict[str, Row] = {}
        for row in super().rows_and_examples(records)[0]:
            if row["prompt"] and row["tag"] not in NOT_STORY_PROMPTS:
                distinct.setdefault(row["id"], row)
        if not distinct:
            raise DataError(f"{self.data or self.hub} holds no prompt that asks for a story.")
        return list(distinct.values()), []
