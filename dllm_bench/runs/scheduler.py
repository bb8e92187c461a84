"""The order of work: the table first, then the open comparisons, cheapest first.

This is the policy alone. It reads no file and no clock, so a command, its forecast and the
simulation of a night all run it, each with a `Work` of its own.
"""

import math
from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain, count
from typing import NamedTuple, Protocol

from dllm_bench.metrics.claims.layout import DECODES_AN_ITEM, ItemKind

Run = Hashable


@dataclass(frozen=True)
class Need:
    """Some runs are to have the first so many items of their seeded order, or all they have."""

    kind: ItemKind
    runs: frozenset[Run]  # for timed items, they take turns on each
    items: int


@dataclass(frozen=True)
class OpenComparison:
    next_rung: list[Need]
    priced_rung: list[Need]
    is_unread: bool  # whether it has not reached its first rung
    is_long_shot: bool
    rest_of_claim: tuple[Need, ...] = ()  # what all its claim's comparisons probably still need


FIRST_ROUND = 4  # scored items; it is done whatever the budget, so that no cell is empty
FLOOR = 16  # scored items that each cell gets before any claim is served; half on one worker
SCORED_ITEMS_FOR_EACH = {ItemKind.SCORED: 1, ItemKind.TIMED: 4, ItemKind.TRACED: 16}
BEFORE_LONG_SHOTS = {ItemKind.SCORED: 128, ItemKind.TIMED: 16}
FIRST_PRICE_LIMIT = 60.0  # seconds
LEAST_USEFUL_SHARE = 0.01  # of the budget; a shorter round would mostly load models

# Shares of the time that is left.
MOST_FOR_WHOLE_RECIPES = 0.8
FOR_WHOLE_RECIPES = 0.9  # with a margin, as their time is an estimate
FOR_PROVISIONAL_ROUTERS = 0.5
KEPT_FOR_ROUTED_CELLS = 0.3  # and for their routers, while the other cells are served
FOR_A_ROUND_WHILE_FITTING = 0.05  # so that the routed cells start soon after their routers are in
LONGEST_ROUND_WHILE_FITTING = 600.0  # seconds
# New routers make new runs, so a cell loses its items. That is worth it for so many more examples.
REFIT_AT_GROWTH = 2


class Work(ABC):
    """What the runs lack, what that costs, and the means to do it."""

    @property
    @abstractmethod
    def workers(self) -> int: ...

    @property
    @abstractmethod
    def has_made_progress(self) -> bool:
        """Whether this command has stored anything."""

    @property
    @abstractmethod
    def seconds_left(self) -> float:
        """Of the budget."""

    @abstractmethod
    def missing(self, need: Need) -> Mapping[Run, int]:
        """The number of items that each run must still decode, if it is above 0."""

    @abstractmethod
    def seconds_an_item(self, run: Run) -> float:
        """The wall time that one more item adds to a round."""

    @abstractmethod
    def decode(self, needs: list[Need], purpose: str, is_optional: bool = True) -> None:
        """One round. It leaves nothing missing, unless it is optional and the time runs out."""

    def lacks(self, needs: Iterable[Need]) -> bool:
        return any(self.missing(need) for need in needs)

    def seconds_for(self, needs: Iterable[Need]) -> float:
        """Stored items are free, and a run that two needs share is paid for once."""
        decodes: dict[tuple[Run, ItemKind], int] = {}
        for need in needs:
            for run, items in self.missing(need).items():
                number = items * DECODES_AN_ITEM[need.kind]
                decodes[run, need.kind] = max(number, decodes.get((run, need.kind), 0))
        return sum(number * self.seconds_an_item(run) for (run, _), number in decodes.items())


class Agenda(Protocol):
    """What a paper asks for. A cell is left out of it until its routers are fitted."""

    def tables(self) -> list[list[Need]]:
        """The whole tables, in the order in which they are filled. Table 1 comes first."""

    def claimed_cells(self) -> list[Need]:
        """The cells that claims read, in whichever table."""

    def open_comparisons(self) -> list[OpenComparison]: ...


class Routers(Protocol):
    """The training of one model's routers. Shares are those of the recipe's examples."""

    @property
    def share(self) -> float: ...

    @property
    def fitted_share(self) -> float: ...

    @property
    def is_fitting(self) -> bool: ...

    def seconds_needed(self) -> float:
        """The wall time that the rest of the recipe takes; 0 if it is finished or has failed."""

    def advance(self, seconds: float, fit: bool) -> None:
        """Adds examples for about so long, and may then start to fit routers to all examples."""

    def collect(self) -> None:
        """Waits for the fit, and puts the routed cells on the agenda."""


def round_sizes() -> Iterator[int]:
    return chain([FIRST_ROUND, FLOOR], (64 << doublings for doublings in count()))


def cut_to(needs: Iterable[Need], items: Mapping[ItemKind, int]) -> list[Need]:
    """A kind that `items` does not name is left out."""
    wanted = (need for need in needs if need.kind in items)
    return [Need(need.kind, need.runs, min(need.items, items[need.kind])) for need in wanted]


def round_of(needs: Iterable[Need], size: int) -> list[Need]:
    """`size` is the number of scored items."""
    items = {kind: math.ceil(size / scored) for kind, scored in SCORED_ITEMS_FOR_EACH.items()}
    return cut_to(needs, items)


def untraced(needs: Iterable[Need]) -> list[Need]:
    return [need for need in needs if need.kind is not ItemKind.TRACED]


def smallest_step(work: Work, needs: list[Need]) -> list[Need]:
    """The smallest round that decodes something."""
    sizes = range(max(need.items * SCORED_ITEMS_FOR_EACH[need.kind] for need in needs))
    size = bisect_left(sizes, True, key=lambda size: work.lacks(round_of(needs, size)))
    return round_of(needs, size)


class Stage(NamedTuple):
    purpose: str
    next_round: Callable[[float], list[Need]]  # one that fits so many seconds; empty if it has none


class Scheduler:
    """Each round comes from the first stage that has work which fits the time left.

    What is stored is all the state, so a stopped command continues in the same order, and a cell
    that joins late catches up by itself.
    """

    def __init__(self, work: Work) -> None:
        self._work = work
        self._least_useful_seconds = self._share_of_time_left(LEAST_USEFUL_SHARE)
        self._price_limit = FIRST_PRICE_LIMIT
        self._fitting: list[Routers] = []

    def fill(self, needs: list[Need]) -> None:
        """Breadth first, so that the runs hold the same items whenever the work stops."""
        self._serve(lambda: needs, [Stage("More items for every run", partial(self._grow, needs))])

    def reproduce(self, agenda: Agenda, routers: Sequence[Routers] = ()) -> None:
        """`routers` are those whose recipe is unfinished."""

        def table1() -> list[Need]:
            return untraced(agenda.tables()[0])

        def floor(seconds: float) -> list[Need]:
            size = FLOOR if self._work.workers > 1 else FLOOR // 2
            return self._grow(round_of(table1(), size), seconds)

        def claimed_cells(seconds: float) -> list[Need]:
            return self._grow(round_of(agenda.claimed_cells(), FIRST_ROUND), seconds)

        def first_rungs(seconds: float) -> list[Need]:
            unread = [each for each in agenda.open_comparisons() if each.is_unread]
            return self._rungs_that_fit(unread, seconds)

        def likely_comparisons(seconds: float) -> list[Need]:
            likely = [each for each in agenda.open_comparisons() if not each.is_long_shot]
            # A claim holds only if all its comparisons do, so a part of them seldom decides it.
            cost = cache(self._work.seconds_for)
            in_reach = [each for each in likely if cost(each.rest_of_claim) <= seconds]
            return self._climb(in_reach, seconds) or self._climb(likely, seconds)

        def larger_cells(seconds: float) -> list[Need]:
            return self._grow_tables([cut_to(table1(), BEFORE_LONG_SHOTS)], seconds)

        def long_shots(seconds: float) -> list[Need]:
            return self._climb(agenda.open_comparisons(), seconds)

        def whole_tables(seconds: float) -> list[Need]:
            return self._grow_tables(agenda.tables(), seconds)

        samples = [
            Stage("A small sample for every cell", floor),
            Stage("The first items of the other cells that claims read", claimed_cells),
        ]
        claims = [Stage("The next rung of the cheapest open comparisons", likely_comparisons)]
        rest = [
            Stage("More items for every cell", larger_cells),
            Stage("The next rung of comparisons that are unlikely to be decided", long_shots),
            Stage("The rest of the tables", whole_tables),
        ]
        if routers:
            self._serve(table1, samples, KEPT_FOR_ROUTED_CELLS)
            needed = sum(each.seconds_needed() for each in routers)
            if needed <= MOST_FOR_WHOLE_RECIPES * self._work.seconds_left:
                stage = Stage("The first rung of each comparison", first_rungs)
                self._serve(table1, [stage], MOST_FOR_WHOLE_RECIPES)
                self._train(routers, FOR_WHOLE_RECIPES)
            else:
                # With provisional routers stored, these items might go to runs that are replaced.
                if not any(each.fitted_share for each in routers):
                    self._serve(table1, claims, KEPT_FOR_ROUTED_CELLS)
                self._train(routers, FOR_PROVISIONAL_ROUTERS)
        self._serve(table1, samples + claims + rest)
        # Small tables may be whole long before the time is up, and the recipes get what is left.
        unfinished = [each for each in routers if each.seconds_needed()]
        if unfinished and self._work.seconds_left > self._least_useful_seconds:
            self._train(unfinished, FOR_WHOLE_RECIPES)
            self._serve(table1, samples + claims + rest)

    def _share_of_time_left(self, share: float) -> float:
        """With no budget, there is nothing to keep back."""
        left = self._work.seconds_left
        return share * left if math.isfinite(left) else 0.0

    def _serve(
        self, first: Callable[[], list[Need]], stages: list[Stage], kept_share: float = 0.0
    ) -> None:
        """Works until no stage has a round that leaves `kept_share` of the time that is left."""
        kept_seconds = self._share_of_time_left(kept_share)
        while True:
            for routers in [each for each in self._fitting if not each.is_fitting]:
                self._collect(routers)
            first_round = round_of(first(), FIRST_ROUND)
            if self._work.lacks(first_round):
                self._work.decode(first_round, "The first items of every run", is_optional=False)
            elif not self._run_a_round(stages, self._work.seconds_left - kept_seconds):
                if not self._fitting:
                    return
                self._collect(self._fitting[0])

    def _run_a_round(self, stages: list[Stage], seconds: float) -> bool:
        if seconds <= self._least_useful_seconds:
            return False
        if self._fitting:
            seconds = min(FOR_A_ROUND_WHILE_FITTING * seconds, LONGEST_ROUND_WHILE_FITTING)
        for stage in stages:
            needs = stage.next_round(seconds)
            if needs:
                self._work.decode(needs, stage.purpose)
                return True
        return False

    def _grow(self, needs: list[Need], seconds: float) -> list[Need]:
        """The next round of a breadth-first fill, shortened if it does not fit."""
        work = self._work
        if not work.lacks(needs):
            return []
        scheduled = next(size for size in round_sizes() if work.lacks(round_of(needs, size)))
        sizes = range(1, scheduled + 1)
        size = bisect_right(sizes, seconds, key=lambda n: work.seconds_for(round_of(needs, n)))
        if work.lacks(round_of(needs, size)):
            return round_of(needs, size)
        # Stored timings may be those of a busy machine, so they alone never stop a command.
        return [] if work.has_made_progress else smallest_step(work, needs)

    def _grow_tables(self, tables: list[list[Need]], seconds: float) -> list[Need]:
        for needs in tables:
            if self._fitting:  # what is timed now would be timed again with the routed cells
                needs = [need for need in needs if need.kind is ItemKind.SCORED]
            grown = self._grow(needs, seconds)
            if grown:
                return grown
        return []

    def _climb(self, comparisons: list[OpenComparison], seconds: float) -> list[Need]:
        """The next rung of each comparison whose price is under a limit, which only rises."""
        work = self._work
        priced = [
            (work.seconds_for(each.priced_rung), each)
            for each in comparisons
            if work.lacks(each.next_rung) and work.seconds_for(each.next_rung) <= seconds
        ]
        if not priced:
            return []
        priced.sort(key=lambda pair: pair[0])
        while self._price_limit < priced[0][0]:
            self._price_limit *= 2
        cheap = [each for price, each in priced if price <= self._price_limit]
        return self._rungs_that_fit(cheap, seconds)

    def _rungs_that_fit(self, comparisons: list[OpenComparison], seconds: float) -> list[Need]:
        """A part of a rung decides nothing, so each is taken whole or not at all."""
        needs = []
        for comparison in comparisons:
            cost = self._work.seconds_for(comparison.next_rung)
            if cost <= seconds and self._work.lacks(comparison.next_rung):
                needs += comparison.next_rung
                seconds -= cost
        return needs

    def _train(self, all_routers: Sequence[Routers], share_of_time: float) -> None:
        """Every model gets the same share of what its recipe still needs."""
        needed = [max(1.0, routers.seconds_needed()) for routers in all_routers]
        affordable = share_of_time * self._work.seconds_left / sum(needed)
        for routers, seconds in zip(all_routers, needed, strict=True):
            share = routers.share + affordable * (1 - routers.share)
            fit = affordable >= 1 or share >= REFIT_AT_GROWTH * routers.fitted_share
            # A model with no routers gets some whatever the time, so that no row is empty.
            if self._work.seconds_left or not routers.fitted_share:
                routers.advance(min(affordable * seconds, self._work.seconds_left), fit)
                if fit:
                    self._fitting.append(routers)

    def _collect(self, routers: Routers) -> None:
        routers.collect()
        self._fitting.remove(routers)
