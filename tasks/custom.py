"""A user's own items, from a file, with a grader of their choice."""

import json
import logging
import re
from dataclasses import replace
from typing import Any

from pydantic import field_validator

from dllm_bench.errors import ConfigError
from dllm_bench.graders.base import Grader, Row, Verdict
from dllm_bench.graders.choice import ChoiceGrader
from dllm_bench.graders.code import MbppGrader
from dllm_bench.graders.judge_settings import JudgeSettings
from dllm_bench.graders.maths import MathsGrader
from dllm_bench.graders.story import StoryGrader
from dllm_bench.graders.text import ContainsGrader, ExactGrader
from dllm_bench.tasks.aliases import ListAnswers, aliases, answer_text
from dllm_bench.tasks.base import template_variables
from dllm_bench.tasks.chats import CHAT_NAMES, read_chat
from dllm_bench.tasks.choices import (
    LETTER,
    AnswerFormat,
    Choices,
    has_letters,
    likeliest_formats,
    read_choices,
    right_letter,
    shows_options,
    usable_choices,
    with_options,
)
from dllm_bench.tasks.code import CODE_COLUMNS, SandboxedTask, check_mbpp_tests, custom_code_row
from dllm_bench.tasks.custom_columns import (
    ANSWER_NAMES,
    PROMPT_NAMES,
    RARER_ANSWER_NAMES,
    chats_in,
    choose_answer_column,
    choose_prompt_column,
    template_advice,
    template_columns,
)
from dllm_bench.tasks.damage import check_escapes, check_maths_answer, check_text_answer
from dllm_bench.tasks.files import Columns, Record, errors_at
from dllm_bench.tasks.maths_answers import check_not_text, check_value
from dllm_bench.tasks.values import by_column_name, column_name, is_blank, text_of

logger = logging.getLogger(__name__)
GRADERS = ("maths", "exact", "contains", "choice", "code", "story")
SPREADSHEET_ERROR = re.compile(r"#(?:N/A|REF!|VALUE!|DIV/0!|NAME\?|NUM!|#+)")
NO_OPTIONS = (
    "no options were found in the question or beside it, so the model could only guess a letter. "
    "Put them in the columns A, B, C and so on, or in a list named choices, or show them with "
    "task.prompt=. If the prompt does say what the letters mean, pass task.allow_no_options=true"
)
UNGRADED = Verdict(None, "", detail="the item has no answer")


def required(row: Row, column: str, option: str) -> object:
    if is_blank(row.get(column)):
        raise ValueError(f"no value for {column}. Fill it in, or name another task.{option}=")
    return row[column]


class Custom(SandboxedTask):
    id_column = "id"
    grading_options = SandboxedTask.grading_options | {"judge", "list_answers"}
    location_options = SandboxedTask.location_options | {"answer_format", "allow_no_options"}

    grader: str = "maths"  # one of GRADERS, or a user's own as MODULE.CLASS
    prompt_column: str | None = None
    answer_column: str | None = None
    answer_format: AnswerFormat | None = None  # how answers name options; None detects it
    list_answers: ListAnswers | None = None  # whether any member of a list is right, or its text
    allow_no_options: bool = False  # grade letters although no options are found in the prompt
    judge: JudgeSettings

    @field_validator("grader")
    @classmethod
    def _is_known(cls, name: str) -> str:
        if name not in GRADERS and "." not in name:
            raise ValueError(f"use {', '.join(GRADERS)}, or your own class as MODULE.CLASS")
        return name

    @property
    def has_own_grader(self) -> bool:
        return self.grader not in GRADERS

    def make_grader(self) -> Grader:
        if self.grader == "code":
            return MbppGrader(self.sandbox())
        if self.grader == "story":
            return StoryGrader(self.judge)
        plain = (MathsGrader(), ExactGrader(), ContainsGrader(), ChoiceGrader())
        return next(grader for grader in plain if grader.name == self.grader)

    @property
    def _needs_answers(self) -> bool:
        return self.grader != "story" and not self.has_own_grader

    @property
    def _compares_values(self) -> bool:
        return self.grader in ("maths", "exact", "contains")

    def _accepted_answers(self, row: Row) -> list[str]:
        if self.list_answers == "any":
            return aliases(row["answer"])
        return [answer_text(row["answer"], self.list_answers)]

    def grade(self, row: Row, response: str) -> Verdict:
        if self._needs_answers and row.get("answer", "") is None:
            return UNGRADED
        if not self._compares_values:
            return super().grade(row, response)
        with errors_at("The stored item"):
            answers = self._accepted_answers(row)
        for answer in answers:
            verdict = super().grade(row | {"answer": answer}, response)
            if verdict.correct:
                break
        if len(answers) == 1:
            return verdict
        return replace(verdict, expected=" or ".join(answers))

    def fields(self, row: Row) -> Row:
        if self.list_answers == "any" and self._compares_values and row.get("answer"):
            return row | {"answer": aliases(row["answer"])[0]}  # a shot shows one of them
        return row

    def prompt_settings(self) -> dict[str, Any]:
        settings = super().prompt_settings()
        if self.list_answers == "any" and self.shots:
            settings["list_answers"] = self.list_answers
        return settings

    @property
    def _rarer_answer_names(self) -> tuple[str, ...]:
        return (*RARER_ANSWER_NAMES, "test") if self.grader == "code" else RARER_ANSWER_NAMES

    def columns(self) -> Columns:
        prompts = PROMPT_NAMES + CHAT_NAMES + template_columns(self.prompt)
        answers = ANSWER_NAMES + self._rarer_answer_names + CHAT_NAMES
        if self.prompt_column:
            prompts = (column_name(self.prompt_column),)
        if self.answer_column:
            answers = (column_name(self.answer_column),)
        return (prompts,) if self.grader == "story" else (prompts, answers)

    def used_columns(self, records: list[Record], row: Row) -> set[str]:
        prompt_column, answer_column = self._choose_columns(records)
        used = {answer_column or "", *template_columns(self.prompt)}
        if "prompt" in template_variables(self.prompt):
            used.add(prompt_column)
        if self.grader == "code":
            used |= CODE_COLUMNS
        if self.grader == "choice":
            for record in records:
                choices = usable_choices(record.values)
                used.update(choices.columns if choices else [])
        return used

    def column_advice(self, unused: list[str]) -> str:
        return (
            f"To show one, name it as in {template_advice([unused[0], 'prompt'])}. "
            "To grade with one, pass task.answer_column=."
        )

    def checked_rows(self, records: list[Record]) -> list[Row]:
        # Columns are chosen once, so that a blank cell never lets another column stand in.
        prompt_column, answer_column = self._choose_columns(records)
        chosen = {"prompt_column": prompt_column, "answer_column": answer_column}
        rows = SandboxedTask.checked_rows(self.model_copy(update=chosen), records)
        source = records[0].where.rpartition(", ")[0]
        if self.grader == "choice":
            self._letter_options(records, rows, prompt_column)
        if any(chat and len(chat.turns) > 1 for chat in chats_in(records, prompt_column)):
            logger.warning("%s: the turns of each chat are joined into one user turn.", source)
        if self._needs_answers and rows[0]["answer"] is None:
            if self.shots:
                raise ConfigError(f"task.shots needs solved examples, and {source} has no answers.")
            logger.warning(
                "%s has no answers, so the run measures speed and no accuracy. "
                "With task.grader=story, a judge scores the responses.",
                source,
            )
        return rows

    def _choose_columns(self, records: list[Record]) -> tuple[str, str | None]:
        """The prompt's column, and the answer's, which is None in a file of prompts alone."""
        if self.prompt_column:
            prompt = column_name(self.prompt_column)
        else:
            prompt = choose_prompt_column(records, self.prompt)
        if self.answer_column:
            return prompt, column_name(self.answer_column)
        if self.grader == "story":
            return prompt, None
        return prompt, choose_answer_column(records, prompt, self.prompt, self._rarer_answer_names)

    def read_row(self, values: Row) -> Row:
        # The other columns stay, for task.prompt to use.
        row = json.loads(json.dumps(by_column_name(values), default=str))
        if is_blank(row.get("id")):
            row.pop("id", None)
        for name in template_columns(self.prompt):
            if name in row and is_blank(row[name]) and not isinstance(row[name], str):
                row[name] = ""  # or the prompt would say "None"
        prompt_column, answer_column = self._choose_columns([Record("The row", row)])
        chat = read_chat(required(row, prompt_column, "prompt_column"))
        row_prompt = chat.prompt if chat else text_of(row[prompt_column])
        if not self.allow_control_characters:
            check_escapes(row_prompt, "prompt")
        if self.grader == "story":
            return row | {"prompt": row_prompt}
        if answer_column is None:
            return row | {"prompt": row_prompt, "answer": None}
        answer = required(row, answer_column, "answer_column")
        answered = read_chat(answer)
        if answered:
            if answered.reply is None:
                raise ValueError("its chat does not end with the assistant's answer")
            answer = answered.reply
        row |= {"prompt": row_prompt, "answer": answer}
        if self.grader == "code":
            check_mbpp_tests(self.normalise(row))
            return row
        if not self._compares_values:
            accepted = [text_of(answer)]
            row["answer"] = accepted[0].strip()
        else:
            accepted = self._accepted_answers(row)
            row["answer"] = answer_text(answer, self.list_answers).strip()
        for text in accepted:
            self._check_answer(row | {"answer": text.strip()}, text)
        return row

    def _check_answer(self, row: Row, as_written: str) -> None:
        if not self.allow_control_characters:
            check = check_maths_answer if self.grader == "maths" else check_text_answer
            check(as_written)
        if self.grader == "choice":
            return  # `_letter_options` checks all of the file's answers together
        self.normalise(row)
        if self.grader == "maths":
            check_not_text(row["answer"])
        choices = usable_choices(row) if re.fullmatch("[A-J]", row["answer"]) else None
        if choices:
            is_letter = row["answer"] in choices.by_letter and row["answer"] not in choices.texts
            if is_letter and not self._shows(row, choices):
                raise ValueError(
                    "its answer is the letter of an option that the prompt does not show; "
                    "use task.grader=choice"
                )

    def _shows(self, row: Row, choices: Choices) -> bool:
        in_template = choices.columns & template_variables(self.prompt)
        return bool(in_template) or shows_options(row["prompt"], choices)

    def _letter_options(self, records: list[Record], rows: list[Row], prompt_column: str) -> None:
        """Put the options into each row's prompt, and make its answer a letter."""
        lettered = []
        for record, row in zip(records, rows, strict=True):
            if row["answer"] is None:
                continue
            with errors_at(record.where):
                is_lettered = has_letters(self.render(row, []))
                choices = usable_choices(row) if is_lettered else read_choices(row)
                if choices:
                    lettered.append((record, row, choices))
                    continue
                self.normalise(row)
                if not (is_lettered or self.allow_no_options):
                    raise ValueError(NO_OPTIONS)
        if self.answer_format:
            formats = [self.answer_format]
        else:
            formats = likeliest_formats([(row["answer"], choices) for _, row, choices in lettered])
        for record, row, choices in lettered:
            with errors_at(record.where):
                if not self.allow_control_characters:
                    check_escapes("\n".join(choices.texts), "option")
                letter = right_letter(row["answer"], choices, formats)
                if row["answer"].strip("().").upper() != letter:
                    row["answer"] = letter
                if not self._shows(row, choices):
                    row["prompt"] = with_options(row["prompt"], choices)
                    if prompt_column in template_variables(self.prompt):
                        row[prompt_column] = row["prompt"]

    def normalise(self, row: Row) -> Row:
        if self.grader == "story":
            return row
        if self.grader == "code":
            return custom_code_row(row)
        answer = text_of(row["answer"])
        if SPREADSHEET_ERROR.fullmatch(answer):
            raise ValueError(f"its answer is a spreadsheet's error, {answer}")
        if self.grader == "maths":
            check_value(answer)
        if self.grader == "choice":
            letter = LETTER.fullmatch(answer)
            if letter is None:
                raise ValueError(f"its answer {answer[:40]!r} is not an option's letter")
            choices = usable_choices(row)
            return {"answer": letter[1].upper(), "options": choices.by_letter if choices else {}}
        return {"answer": answer}
