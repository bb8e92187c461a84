"""A task says where items come from, how each is put to the model, and who grades the answer."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

from jinja2 import StrictUndefined, Template, TemplateError, meta
from jinja2.sandbox import SandboxedEnvironment
from pydantic import Field

from dllm_bench.errors import ConfigError
from dllm_bench.graders.base import Grader, Row, Verdict
from dllm_bench.graders.own import own_grader, run_grader
from dllm_bench.graders.stops import GRADED_TEXT_VERSION, graded_text
from dllm_bench.options import Options

MAX_SHOTS = 1000


@dataclass(frozen=True)
class Item:
    id: str
    prompt: str
    row: Row  # all that the grader needs


@dataclass(frozen=True)
class Selection:
    items: list[Item]  # in a seeded order, so that a larger limit only adds to the end
    data_hash: str  # of all the data, whatever the limit
    revision: str | None = None  # the hub commit that the data came from; None for other data
    data_order: Sequence[str] = ()  # every id, in the order of the data's rows; none if generated


@cache
def compile_template(template: str) -> Template:
    environment = SandboxedEnvironment(undefined=StrictUndefined, keep_trailing_newline=True)
    return environment.from_string(template)


@cache
def template_variables(template: str) -> set[str]:
    try:
        return meta.find_undeclared_variables(SandboxedEnvironment().parse(template))
    except TemplateError:
        return set()  # `render` reports the error


class Task(Options):
    # Changing one of these grades the stored answers again, and decodes nothing.
    grading_options: ClassVar[frozenset[str]] = frozenset({"stop", "grader"})
    # These only say where the data is and how to read it; a run is identified by the data itself.
    location_options: ClassVar[frozenset[str]] = frozenset({"data", "hub", "revision", "encoding"})
    has_numeric_answers: ClassVar[bool] = False  # then words alone are no answer yet

    version: int = 1
    stop: list[str] = Field(default_factory=list)  # a response is graded up to the first of these
    grader: str | None = None  # a user's own, as MODULE.CLASS
    publishable: bool = True  # false keeps its prompts and answers out of reports and W&B

    @abstractmethod
    def select(self, limit: int | None = None, seed: int = 0) -> Selection:
        """Load or generate the items."""

    @abstractmethod
    def make_grader(self) -> Grader:
        """The task's own grader."""

    @property
    def has_own_grader(self) -> bool:
        """Whether the user has named a grader of their own."""
        return self.grader is not None

    def chosen_grader(self) -> Grader:
        return own_grader(str(self.grader)) if self.has_own_grader else self.make_grader()

    def normalise(self, row: Row) -> Row:
        """Convert a row of any supported format for the grader, or raise ValueError."""
        return row

    def grade(self, row: Row, response: str) -> Verdict:
        """The verdict on one response. No data set is loaded."""
        text = graded_text(response, self.stop, self.has_numeric_answers)
        return run_grader(self.chosen_grader(), self.normalise(row), text)

    def prompt_settings(self) -> dict[str, Any]:
        """The options that can change which prompts the model sees."""
        left_out = self.grading_options | self.location_options | {"publishable"}
        return self.model_dump(mode="json", exclude=set(left_out))

    def grading_settings(self) -> dict[str, Any]:
        """The options that can change a verdict. One that is not set is left out."""
        settings = self.model_dump(
            mode="json", include=set(self.grading_options), exclude_none=True
        )
        # The versions of our graders cover what they are shown. A user's version cannot.
        if self.has_own_grader or not type(self).__module__.startswith("dllm_bench."):
            settings["graded_text"] = GRADED_TEXT_VERSION
        judge = settings.get("judge")
        if judge:  # who judges matters; retries and time-outs do not
            settings["judge"] = [judge.get("base_url"), judge.get("model")]
        return settings


class TemplatedTask(Task):
    prompt: str  # Jinja, over a row's fields and `shots`, a list of solved rows
    suffix: str = ""  # added to the prompt as it is
    shots: int = Field(0, ge=0, le=MAX_SHOTS)

    def fields(self, row: Row) -> Row:
        """The variables that the prompt's template may use."""
        return row

    def render(self, row: Row, shots: list[Row]) -> str:
        values = {**self.fields(row), "shots": [self.fields(shot) for shot in shots]}
        try:
            if shots and "shots" not in self.prompt:
                raise ConfigError(f"task.shots={self.shots}, but task.prompt never uses `shots`.")
            return compile_template(self.prompt).render(values) + self.suffix
        except TemplateError as error:
            raise ConfigError(
                f"Bad task.prompt: {error}. It may use: {', '.join(sorted(values))}."
            ) from None
