"""What a report knows of a comparison, beside its standing: its numbers, conditions and costs."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property

from dllm_bench.metrics.behind import CellItems
from dllm_bench.metrics.claims.layout import CellKey, ClaimTest
from dllm_bench.metrics.claims.rungs import Standing, TaskItems
from dllm_bench.metrics.contrasts import mean_contrast
from dllm_bench.metrics.decisions import FAILS, HOLDS, UNDECIDED, Comparison
from dllm_bench.metrics.definitions import MEASURES
from dllm_bench.metrics.paired import Measurement
from dllm_bench.metrics.tables.grid import Cell


@dataclass(frozen=True)
class TaskEvidence:
    """One test, measured for one model on one task, on all the items that are stored."""

    found: Measurement
    cells: list[Cell]
    weights: str
    devices: Collection[str]
    is_timed: bool
    caveats: list[str]
    behind: CellItems


@dataclass(frozen=True)
class StoredItems(TaskItems):
    """A task's items for a test, with what a report says of them."""

    evidence: TaskEvidence | None = None
    gap: str = ""  # why the items cannot be measured
    limit_key: str | None = None  # the option that keeps its size below the benchmark's
    # For each cell that the test reads: the seconds of one more item, if they are known.
    seconds: dict[CellKey, float | None] = field(default_factory=dict)
    training_seconds: float = 0.0


@dataclass(frozen=True)
class MeasuredComparison:
    """A comparison's numbers on all the stored items, as in the tables. Its verdict is a rung's."""

    standing: Standing[StoredItems]

    @property
    def test(self) -> ClaimTest:
        return self.standing.test

    @property
    def verdict(self) -> str:
        return self.standing.verdict

    @cached_property
    def tasks(self) -> list[TaskEvidence]:
        return [task.evidence for task in self.standing.tasks.values() if task.evidence]

    @property
    def is_partial(self) -> bool:
        """Whether it is a mean that lacks some of its tasks."""
        return len(self.tasks) < len(self.standing.tasks)

    @cached_property
    def comparison(self) -> Comparison:
        data_sets = [task.data_set for task in self.standing.tasks.values() if task.evidence]
        mean = mean_contrast([task.found.contrast for task in self.tasks], data_sets)
        return Comparison(mean, self.test.above, self.test.below)

    @property
    def is_contradicted(self) -> bool:
        """Whether the estimate has crossed a bound since the rung that decided it."""
        is_inside = self.comparison.margin > 0
        return self.verdict == (FAILS if is_inside else HOLDS)

    @property
    def needs_full_routers(self) -> bool:
        """Whether its items are against the claim, with provisional routers as a possible cause."""
        if self.verdict != UNDECIDED or not self.standing.is_provisional:
            return False
        return self.standing.awaits_routers or self.comparison.verdict() == FAILS

    @property
    def text(self) -> str:
        names = list(self.standing.tasks)
        where = f"mean over {len(self.tasks)} of {len(names)} tasks" if names[1:] else names[0]
        return describe(self.test, f"{self.standing.model}, {where}")

    @property
    def items(self) -> int:
        return sum(task.found.contrast.fewest_items for task in self.tasks)

    @property
    def behind(self) -> list[CellItems]:
        return [task.behind for task in self.tasks]


def describe(test: ClaimTest, where: str) -> str:
    measure = MEASURES[test.metric]
    subject = f"{measure.words} of {test.method}"
    if test.against:
        subject += f" {'over' if measure.scale.is_ratio else 'minus'} {test.against}"
    bounds = []
    if test.above is not None:
        bounds.append(f"above {test.above:g}")
    if test.below is not None:
        bounds.append(f"below {test.below:g}")
    return f"{subject}, claimed {' and '.join(bounds)} ({where})"
