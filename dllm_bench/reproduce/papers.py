"""A paper's tables as conf/paper describes them, and the part of them that a command asks for."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from dllm_bench.config.compose import group_config, root_values
from dllm_bench.config.groups import names_in
from dllm_bench.config.overrides import parse_override, single_values
from dllm_bench.config.spec import CommandSettings
from dllm_bench.config.values import interpolate
from dllm_bench.errors import ConfigError, unknown
from dllm_bench.metrics.definitions import MeasureName
from dllm_bench.metrics.scores import CORRECT
from dllm_bench.metrics.tables.grid import MEAN, FigureName
from dllm_bench.models.sources.files import BUILTIN_PREFIX
from dllm_bench.options import Options

PAPERS = ("eb_decode", "lsp", "oba")
FILTERS = ("model", "task", "decoder")
LISTS = ("paper", "table", "add", "seed", *FILTERS)
FIXED_BY_A_TABLE = ("suite", "baseline", "baseline_model", "data_seed")
MAX_SEEDS = 100
NOT_TABLES = ("claims", "calibration")  # the other top-level keys of a paper's file


class PaperTask(Options):
    task: str
    set: dict[str, Any] = Field(default_factory=dict)  # overrides for this task's cells
    items: int | None = None
    score: str = CORRECT
    unlike: str | None = None  # why none of its figures compares with the paper's
    unlike_accuracy: str | None = None


class PaperTable(Options):
    title: str
    models: dict[str, str] = Field(min_length=1)  # all three by the paper's label
    tasks: dict[str, PaperTask] = Field(min_length=1)
    methods: dict[str, dict[str, Any]] = Field(min_length=1)  # overrides; the first is the baseline
    baseline_model: str | None = None  # the first method runs on this, or on each model's `peer`
    without: dict[str, list[str]] = Field(default_factory=dict)  # the methods that a model lacks
    set: dict[str, Any] = Field(default_factory=dict)
    seeds: list[int] = Field([0], min_length=1)
    speed_items: int = Field(64, ge=1)
    mean: bool = False
    mean_unlike: str | None = None
    denoising_only: bool = False
    columns: list[MeasureName]
    figures: list[FigureName] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)
    # By task and method: for each model in turn, a value for each column.
    published: dict[str, dict[str, list[list[float | None] | None]]] = Field(default_factory=dict)
    # By method and measure: what the paper states outside this table. Only the forecast reads it.
    stated: dict[str, dict[MeasureName, float]] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if any("decoder" not in method for method in self.methods.values()):
            raise ValueError("each method needs a decoder")
        strangers = [method for method in self.stated if method not in self.methods]
        if strangers:
            raise ValueError(f"stated names {strangers[0]}, which is not a method of the table")
        for task, by_method in self.published.items():
            for method, by_model in by_method.items():
                if task not in (*self.tasks, MEAN) or method not in self.methods:
                    raise ValueError(
                        f"published names {task}, {method}, which is not a cell of the table"
                    )
                sizes = {len(values) for values in by_model if values}
                if len(by_model) != len(self.models) or sizes - {len(self.columns)}:
                    raise ValueError(f"{task}, {method} needs a value for each model and column")
        return self

    def published_for(self, model: str, task: str, method: str) -> dict[MeasureName, float]:
        by_model = self.published.get(task, {}).get(method)
        values = (by_model and by_model[list(self.models).index(model)]) or []
        return {
            c: value for c, value in zip(self.columns, values, strict=False) if value is not None
        }


def is_built_in(model: str) -> bool:
    return str(group_config("model", model).get("source")).startswith(BUILTIN_PREFIX)


class Choices(Options):
    scale: Literal["full", "tiny"] = "full"
    dry_run: bool = False
    gpus: int | None = Field(None, ge=1)  # of the machine that a dry run forecasts for
    speed_items: int | None = Field(None, ge=1)
    output_dir: str | None = Field(None, min_length=1)


@dataclass(frozen=True)
class ReproduceOptions:
    choices: Choices
    lists: dict[str, list[Any]]  # the keys that take several values
    routers: dict[str, Any]  # for training them
    overrides: dict[str, Any]  # for every run
    command: CommandSettings

    @classmethod
    def parse(cls, overrides: list[str]) -> "ReproduceOptions":
        parsed = {text: parse_override(text) for text in overrides}
        lists = {
            key: values[0] if isinstance(values[0], list) else values
            for key, values in parsed.values()
            if key in LISTS
        }
        values = single_values([text for text, (key, _) in parsed.items() if key not in LISTS])
        command, values = CommandSettings.split_from(values)
        seeds = len(lists.get("seed", []))
        if seeds > MAX_SEEDS:
            raise ConfigError(f"seed= lists {seeds:,} seeds, and a table's limit is {MAX_SEEDS}.")
        fixed = [key for key in FIXED_BY_A_TABLE if key in values]
        if fixed:
            raise ConfigError(
                f"A paper's table fixes {fixed[0]}. Narrow it with model=, task=, decoder=."
            )
        choices = {key: values.pop(key) for key in Choices.model_fields if key in values}
        routers = {key: values.pop(key) for key in list(values) if key.split(".")[0] == "routers"}
        return cls(
            Choices.checked(interpolate(choices, root_values() | values)),
            lists,
            routers,
            values,
            command,
        )

    @property
    def is_tiny(self) -> bool:
        return self.choices.scale == "tiny"

    @property
    def folder(self) -> Path:
        return Path(self.choices.output_dir or f"results/{self.choices.scale}").expanduser()

    @property
    def papers(self) -> list[str]:
        return [str(paper) for paper in self.lists.get("paper", PAPERS)]

    @property
    def added(self) -> list[str]:
        return [str(name) for name in self.lists.get("add", [])]

    @property
    def is_quick_trial(self) -> bool:
        """At tiny scale, a `limit` says that the user wants a quick run."""
        return self.is_tiny and "limit" in self.overrides

    def tables(self) -> dict[str, PaperTable]:
        """By the name of their files."""
        # Some figures need the ablations, which are cheap at tiny scale.
        usual = "all" if self.is_tiny and not self.is_quick_trial else "table1"
        asked = [str(name) for name in self.lists.get("table", [usual])]
        found = {}
        for paper in self.papers:
            tables = self.table_names(paper)
            for name in tables if "all" in asked else ("table1" if n == "1" else n for n in asked):
                if name not in tables:
                    raise unknown(f"table of {paper}", name, [*tables, "all"])
                found[self.grid_name(paper, name)] = self.table(paper, name)
        self._check_filters(list(found.values()))
        return found

    @staticmethod
    def table_names(paper: str) -> list[str]:
        return [name for name in group_config("paper", paper) if name not in NOT_TABLES]

    def grid_name(self, paper: str, table: str) -> str:
        return f"{paper}-{table}-tiny" if self.is_tiny else f"{paper}-{table}"

    def keeps(self, group: str, name: str) -> bool:
        return name in self.lists.get(group, [name])

    def table(self, paper: str, name: str) -> PaperTable:
        config = group_config("paper", paper)[name]
        if not isinstance(config, dict):
            raise ConfigError(f"paper/{paper}.yaml must hold tables by name, as `table1:`.")
        values = {key: value for key, value in config.items() if key != "tiny"}
        has_tiny_part = isinstance(config.get("tiny"), dict)
        if self.is_tiny and has_tiny_part:
            values |= {"published": {}, "stated": {}, "without": {}, "notes": [], "mean": False}
            values |= config["tiny"]
        table = PaperTable.checked(values, f"paper/{paper}.")
        if self.is_tiny and not has_tiny_part and not all(map(is_built_in, table.models.values())):
            raise ConfigError(
                f"A table of paper/{paper}.yaml has models that are not built in, so scale=tiny "
                "needs a part that replaces them, such as `tiny: {models: {Tiny: tiny_masked}, "
                "tasks: {Sudoku: {task: sudoku}}, set: {protocol: tiny}}`."
            )
        added = {name: {"decoder": name} for name in self.added}
        invalid = [name for name in added if name not in names_in("decoder")]
        if invalid:
            raise unknown("decoder", invalid[0], names_in("decoder"))
        return table.model_copy(update={"methods": table.methods | added})

    def _check_filters(self, tables: list[PaperTable]) -> None:
        present = {
            "model": {name for table in tables for name in table.models.values()},
            "task": {task.task for table in tables for task in table.tasks.values()},
            "decoder": {method["decoder"] for table in tables for method in table.methods.values()},
        }
        for group in FILTERS:
            given = [str(name) for name in self.lists.get(group, [])]
            # A glob matches names outside these tables too.
            allowed = {*names_in(group)} if present[group] & {*given} else set()
            invalid = [name for name in given if name not in present[group] | allowed]
            if invalid:
                raise unknown(f"{group} in these tables:", invalid[0], present[group])
