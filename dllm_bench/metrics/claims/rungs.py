"""Where a claim stands. Its comparisons are read only at fixed numbers of items, the rungs.

The first rung that decides a comparison is final. So a verdict depends on the stored items alone,
and not on how often anyone looks at them. Nothing here reads a file.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

from scipy import special

from dllm_bench.metrics.claims.layout import Claim, ClaimTest, ItemKind
from dllm_bench.metrics.contrasts import Contrast, mean_contrast, student_quantile
from dllm_bench.metrics.decisions import FAILS, FEWEST_ITEMS, HOLDS, UNDECIDED, Comparison

# The items of each task.
RUNGS = {
    ItemKind.SCORED: (64, 128, 256, 512, 1024, 2048),
    ItemKind.TIMED: (8, 16, 32, 64, 128, 256),
    ItemKind.TRACED: (8, 16, 32, 64, 128, 256),
}
# Five early rungs and the last one add up to the 2.5% of a single look at a 95% interval.
EARLY_TAIL = 0.001
LAST_TAIL = 0.02
# Where a few rare items make the difference, Student's tail is too thin. The last interval bears
# most of the risk, so it reaches further by this share of what one unusual item moves the estimate.
# In simulation, that keeps a false claim from holding more than 3% of the time.
LAST_STEPS = 0.75
LONG_SHOT_CHANCE = 0.1
LONG_SHOT_FROM_RUNG = 128


@dataclass(frozen=True)
class TaskItems:
    """What one task holds for a test, on one model."""

    size: int  # the items that it can give
    stored: int = 0  # the unbroken start of their seeded order that all the compared runs have
    # The test's contrast on the first so many items, or None if they do not define it.
    contrast: Callable[[int], Contrast | None] = lambda items: None
    data_set: str = ""
    is_provisional: bool = False  # whether one of the runs has provisional routers
    is_blocked: bool = False  # whether more items would not help, as when a cell has failed


Items = TypeVar("Items", bound=TaskItems)


class Reading(NamedTuple):
    rung: int
    verdict: str


class Chances(NamedTuple):
    to_hold: float
    to_fail: float


@dataclass(frozen=True, eq=False)
class Standing(Generic[Items]):
    """One comparison: a test on one model, and on one task or the mean of several."""

    test: ClaimTest
    model: str
    tasks: dict[str, Items]
    comparisons: int = 1  # that its claim has, whether they are measured or not

    @cached_property
    def rungs(self) -> list[int]:
        """The last one is where all its tasks have stopped."""
        usual = RUNGS[self.test.kind]
        last = min(usual[-1], max(task.size for task in self.tasks.values()))
        if self.test.limit is not None:
            last = min(last, self.test.limit)
        return [*(rung for rung in usual if rung < last), last]

    @property
    def last_rung(self) -> int:
        return self.rungs[-1]

    def items_at(self, rung: int) -> dict[str, int]:
        """By task. A task stops at its size."""
        return {name: min(rung, task.size) for name, task in self.tasks.items()}

    @cached_property
    def reading(self) -> Reading:
        """The first rung that decides, or else the highest one that is stored, which may be 0."""
        reading = Reading(0, UNDECIDED)
        for rung in self.rungs:
            items = self.items_at(rung)
            if any(task.stored < items[name] for name, task in self.tasks.items()):
                break
            parts = self._parts(items)
            reading = Reading(rung, self._verdict(parts, rung) if parts else UNDECIDED)
            if reading.verdict != UNDECIDED:
                break
        return reading

    @property
    def is_provisional(self) -> bool:
        return any(task.is_provisional for task in self.tasks.values())

    @property
    def awaits_routers(self) -> bool:
        """It would fail, but provisional routers may be the cause."""
        return self.reading.verdict == FAILS and self.is_provisional

    @property
    def verdict(self) -> str:
        return UNDECIDED if self.awaits_routers else self.reading.verdict

    @property
    def next_rung(self) -> int | None:
        """None if more items cannot change its verdict, or if there are none."""
        is_blocked = any(task.is_blocked for task in self.tasks.values())
        if is_blocked or self.reading.verdict != UNDECIDED:
            return None
        return next((rung for rung in self.rungs if rung > self.reading.rung), None)

    @cached_property
    def chances(self) -> Chances | None:
        """Of its verdict at the last rung. None until each task has items that give an error."""
        if self.next_rung is None:
            return Chances(float(self.verdict == HOLDS), float(self.verdict == FAILS))
        if any(task.size < FEWEST_ITEMS for task in self.tasks.values()):
            return Chances(0.0, 0.0)
        if not self._parts_so_far:
            return None
        now = self._mean(self._parts_so_far)
        final = self._mean(self._parts_expected_at(self.last_rung))
        if not math.isfinite(now.error + final.freedom):
            return None
        to_hold, to_fail = final_chances(now, final, self.test, self.comparisons)
        return Chances(to_hold, 0.0 if self.is_provisional else to_fail)

    @property
    def likely_rung(self) -> int:
        """The rung that would decide it if its estimate stayed as it is; else the last one."""
        if self._parts_so_far:
            for rung in self.rungs:
                is_ahead = rung > self.reading.rung
                if is_ahead and self._verdict(self._parts_expected_at(rung), rung) != UNDECIDED:
                    return rung
        return self.last_rung

    def _parts(self, items: dict[str, int]) -> list[Contrast]:
        """A contrast for each task. It is empty if some task has none."""
        if not all(items.values()):
            return []
        parts = [task.contrast(items[name]) for name, task in self.tasks.items()]
        return [part for part in parts if part] if all(parts) else []

    @cached_property
    def _items_so_far(self) -> dict[str, int]:
        return {name: min(task.stored, self.last_rung) for name, task in self.tasks.items()}

    @cached_property
    def _parts_so_far(self) -> list[Contrast]:
        return self._parts(self._items_so_far)

    def _parts_expected_at(self, rung: int) -> list[Contrast]:
        """An error shrinks with the square root of the number of items."""
        expected = []
        for (name, items), part in zip(
            self.items_at(rung).items(), self._parts_so_far, strict=True
        ):
            error = part.error * math.sqrt(min(1, self._items_so_far[name] / items))
            expected.append(Contrast(part.value, error, items - 1, items, part.scale))
        return expected

    def _mean(self, parts: Sequence[Contrast]) -> Contrast:
        return mean_contrast(parts, [task.data_set for task in self.tasks.values()])

    def _verdict(self, parts: Sequence[Contrast], rung: int) -> str:
        comparison = Comparison(self._mean(parts), self.test.above, self.test.below)
        if rung == self.last_rung:
            return comparison.verdict(self.comparisons, LAST_TAIL, LAST_STEPS)
        return comparison.verdict(self.comparisons, EARLY_TAIL)


def final_chances(now: Contrast, final: Contrast, test: ClaimTest, comparisons: int) -> Chances:
    """The final estimate is about normal around today's, with the variance that is still to go."""

    def scaled(value: float | None, missing: float) -> float:
        if value is None:
            return missing
        if not now.scale.is_ratio:
            return value
        return math.log(value) if value > 0 else -math.inf

    centre = scaled(now.value, 0)
    above = scaled(test.above, -math.inf)
    below = scaled(test.below, math.inf)
    spread = math.sqrt(max(now.error**2 - final.error**2, 1e-18))

    def share_under(value: float) -> float:
        return float(special.ndtr((value - centre) / spread))

    to_hold = final.error * student_quantile(final.freedom, LAST_TAIL)
    to_fail = final.error * student_quantile(final.freedom, LAST_TAIL / comparisons)
    return Chances(
        max(0.0, share_under(below - to_hold) - share_under(above + to_hold)),
        share_under(above - to_fail) + 1 - share_under(below + to_fail),
    )


@dataclass(frozen=True)
class ClaimStanding(Generic[Items]):
    """A claim says that all its comparisons are true.

    It holds only if each does, so many comparisons cannot make a false claim hold more often. It
    fails if any does, which is why they share that risk (Bonferroni's correction).
    """

    comparisons: list[Standing[Items]]
    is_complete: bool = True  # false if one of its tests has no task at this scale

    @property
    def verdict(self) -> str:
        verdicts = {comparison.verdict for comparison in self.comparisons}
        if FAILS in verdicts:
            return FAILS
        return HOLDS if self.is_complete and verdicts == {HOLDS} else UNDECIDED

    @property
    def open(self) -> list[Standing[Items]]:
        """The comparisons that more items can serve. A decided claim has none."""
        if self.verdict != UNDECIDED:
            return []
        return [comparison for comparison in self.comparisons if comparison.next_rung]

    @property
    def chances(self) -> Chances:
        """A comparison that has no estimate yet is taken to hold."""
        known = [comparison.chances for comparison in self.comparisons if comparison.chances]
        return Chances(
            math.prod(chances.to_hold for chances in known) if self.is_complete else 0.0,
            1 - math.prod(1 - chances.to_fail for chances in known),
        )

    def is_long_shot(self, comparison: Standing[Items]) -> bool:
        """Whether more scored items for this comparison are unlikely to decide the claim."""
        if comparison.test.kind is not ItemKind.SCORED or not comparison.chances:
            return False
        if comparison.reading.rung < LONG_SHOT_FROM_RUNG:
            return False
        return self.chances.to_hold + comparison.chances.to_fail < LONG_SHOT_CHANCE


def claim_standing(
    claim: Claim, items_of: Callable[[ClaimTest, str, str], Items]
) -> ClaimStanding[Items]:
    """`items_of` gives what is stored for a test, on a model and a task."""
    comparisons = []
    for test in claim.tests:
        if not test.tasks:
            continue
        groups = [test.tasks] if test.over == "mean" else [[task] for task in test.tasks]
        for model in test.models:
            for group in groups:
                tasks = {task: items_of(test, model, task) for task in group}
                comparisons.append(Standing(test, model, tasks))
    return ClaimStanding(
        [replace(comparison, comparisons=len(comparisons)) for comparison in comparisons],
        is_complete=all(test.tasks for test in claim.tests),
    )
