"""The `claims:` of a paper's file: checked against its tables, stored, and printed."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any, Literal

from pydantic import Field

from dllm_bench.config.compose import group_config
from dllm_bench.errors import ConfigError, unknown
from dllm_bench.metrics.claims.layout import CellCost, Claim, ClaimTest, ItemKind, PaperClaims
from dllm_bench.metrics.claims.verdicts import TOY_MODELS
from dllm_bench.metrics.definitions import MEASURES, applies_to
from dllm_bench.options import Options
from dllm_bench.report.claims_screen import evidence_text, verdict_screen
from dllm_bench.report.writing import Report
from dllm_bench.reproduce.papers import NOT_TABLES, PaperTable, ReproduceOptions

BASELINE = "baseline"  # as `against`, it stands for the table's first method


class WrittenTest(Options):
    """A test as the paper's file has it. ClaimTest is the same with its labels resolved."""

    table: str = "table1"
    metric: str
    method: str
    against: str | None = None
    above: float | None = None
    below: float | None = None
    over: Literal["each", "mean"] = "each"
    models: list[str] | None = Field(None, min_length=1)
    tasks: list[str] | None = Field(None, min_length=1)
    tiny: dict[str, Any] = Field(default_factory=dict)  # the keys that differ at tiny scale


class WrittenClaim(Options):
    claim: str = Field(min_length=1)
    published: str = ""
    tests: list[dict[str, Any]] = Field(min_length=1)


def resolve_test(test: WrittenTest, grid: str, table: PaperTable, is_tiny: bool) -> ClaimTest:
    against = test.against
    if against == BASELINE and BASELINE not in table.methods:
        against = next(iter(table.methods))
    methods = [method for method in (test.method, against) if method is not None]
    for what, names, valid in (
        ("measure", [test.metric], list(MEASURES)),
        ("method", methods, list(table.methods)),
        ("model", test.models or [], list(table.models)),
        ("task", test.tasks or [], list(table.tasks)),
    ):
        invalid = [name for name in names if name not in valid]
        if invalid:
            raise unknown(what, invalid[0], valid)
    models = [
        m for m in test.models or table.models if not {*methods} & {*table.without.get(m, [])}
    ]
    measure = MEASURES[test.metric]
    named_tasks = test.tasks or list(table.tasks)
    tasks = [task for task in named_tasks if applies_to(measure, table.tasks[task].score)]
    if not models:
        raise ConfigError(f"None of its models has {' and '.join(methods)}.")
    # The toy models write no stories, which leaves such a claim undecided at tiny scale.
    if (not tasks and not is_tiny) or (test.tasks and tasks != test.tasks):
        raise ConfigError(f"It needs tasks that have the metric {test.metric}.")
    resolved = {"table": grid, "against": against, "models": models, "tasks": tasks}
    is_own_value = against is None
    if is_own_value and test.above is not None and test.above >= measure.scale.highest:
        raise ConfigError(
            f"No interval can lie above {test.above:g}, so give a tolerance, as in `above: 98`."
        )
    return ClaimTest.checked(test.model_dump(exclude={"tiny"}) | resolved, "test.")


def users_limit(kind: ItemKind, table: PaperTable, options: ReproduceOptions) -> int | None:
    """The limit that the command or the paper's file sets. A default gives way to a claim."""
    if kind is ItemKind.SCORED:
        return None
    timed = options.choices.speed_items
    if timed is None and "speed_items" in table.model_fields_set:
        timed = table.speed_items
    traced = (table.set | options.overrides).get("trace_items")
    if kind is ItemKind.TIMED or traced is None:
        return timed
    return min(traced, timed or traced)


class ClaimsReader:
    """Reads one paper's claims. They may name any of its tables, asked for or not."""

    def __init__(self, paper: str, options: ReproduceOptions) -> None:
        self._paper = paper
        self._options = options
        self._config = group_config("paper", paper)
        self._table = cache(self._read_table)

    def read(self) -> PaperClaims:
        written = self._config.get("claims") or []
        if not (isinstance(written, list) and all(isinstance(claim, dict) for claim in written)):
            raise ConfigError(
                f"In paper/{self._paper}.yaml, `claims` must be a list, as in `- claim: ...`."
            )
        claims = [self._claim(values, number) for number, values in enumerate(written, 1)]
        return PaperClaims(paper=self._paper, is_tiny=self._options.is_tiny, claims=claims)

    def _claim(self, values: dict[str, Any], number: int) -> Claim:
        try:
            written = WrittenClaim.checked(values, "claims.")
            tests = [self._test(test) for test in written.tests]
        except ConfigError as error:
            raise ConfigError(f"In claim {number} of paper/{self._paper}.yaml: {error}") from None
        return Claim(claim=written.claim, published=written.published, tests=tests)

    def _test(self, values: dict[str, Any]) -> ClaimTest:
        """The full scale's labels are always checked, so that a tiny rehearsal finds a typo."""
        written = WrittenTest.checked(values, "tests.")
        test = self._resolve(written, "full")
        if not self._options.is_tiny:
            return test
        if "tiny" not in self._config[written.table]:  # so its labels are the full scale's
            return test.model_copy(update={"table": f"{test.table}-tiny"})
        try:
            return self._resolve(WrittenTest.checked(values | written.tiny, "tiny."), "tiny")
        except ConfigError as error:
            raise ConfigError(f"{error} A test's `tiny:` gives its labels at tiny scale.") from None

    def _resolve(self, test: WrittenTest, scale: str) -> ClaimTest:
        grid, table = self._table(test.table, scale)
        resolved = resolve_test(test, grid, table, is_tiny=scale == "tiny")
        limit = users_limit(resolved.kind, table, self._options)
        return resolved.model_copy(update={"limit": limit})

    def _read_table(self, name: str, scale: str) -> tuple[str, PaperTable]:
        """With the name of its grid."""
        names = self._config.keys() - set(NOT_TABLES)
        if name not in names:
            raise unknown("table", name, names)
        choices = self._options.choices.model_copy(update={"scale": scale})
        at_scale = replace(self._options, choices=choices, lists={})
        return at_scale.grid_name(self._paper, name), at_scale.table(self._paper, name)


def check_claims(options: ReproduceOptions) -> None:
    for paper in options.papers:
        ClaimsReader(paper, options).read()


def save_claims(options: ReproduceOptions, costs: Sequence[CellCost] = ()) -> None:
    """Each paper has its own file, so the claims of earlier commands stay."""
    for paper in options.papers:
        claims = ClaimsReader(paper, options).read()
        tables = {test.table for claim in claims.claims for test in claim.tests}
        papers_costs = [cost for cost in costs if cost.cell[0] in tables]
        claims.model_copy(update={"costs": papers_costs}).save(options.folder)


def claims_text(report: Report, options: ReproduceOptions) -> str:
    """The verdicts on this command's papers, at its scale. Empty if they make no claims."""
    verdicts = [
        row
        for row in report.claims
        if row.paper in options.papers
        and row.folder == "."
        and (row.about == TOY_MODELS) == options.is_tiny
    ]
    if not verdicts:
        return ""
    where = f"The evidence for every claim is in {options.folder / 'claims.csv'}."
    parts = [f"{verdict_screen(verdicts)}\n{where}", evidence_text(verdicts)]
    return "\n\n".join(filter(None, parts)) + "\n"
