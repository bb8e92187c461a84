"""The order of work, on runs whose items cost fixed times."""

import math
from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dllm_bench.metrics.claims.layout import ItemKind
from dllm_bench.reproduce.forecast.work import EstimatedRouters, EstimatedWork
from dllm_bench.runs.scheduler import Need, OpenComparison, Scheduler

SCORED = ItemKind.SCORED
TIMED = ItemKind.TIMED
HOUR = 3600


def need(kind, runs, items):
    return Need(kind, frozenset(runs), items)


class LoggedWork(EstimatedWork):
    """Each run is a letter, and its items take a second unless `seconds` says otherwise."""

    def __init__(self, budget=math.inf, gpus=2, **seconds):
        super().__init__(dict.fromkeys("abcdxyr", 1.0) | seconds, budget / HOUR, gpus)
        self.log = []

    def decode(self, needs, purpose, is_optional=True):
        wanted = [each for each in needs if self.missing(each)]
        self.log.append({"".join(sorted(each.runs)): each.items for each in wanted})
        super().decode(needs, purpose)


@dataclass
class Climb:
    """A comparison that is decided at the last of its rungs."""

    kind: ItemKind
    runs: str
    rungs: tuple
    is_long_shot: bool = False


class Paper:
    """Its table scores the runs a and b, and times x and y in turn."""

    def __init__(self, work, *climbs, items=512):
        self.work = work
        self.climbs = climbs
        self.table = [need(SCORED, "a", items), need(SCORED, "b", items), need(TIMED, "xy", 64)]

    def tables(self):
        return [self.table]

    def claimed_cells(self):
        return []

    def open_comparisons(self):
        found = []
        for climb in self.climbs:
            rungs = [[need(climb.kind, climb.runs, rung)] for rung in climb.rungs]
            ahead = [rung for rung in rungs if self.work.lacks(rung)]
            if ahead:
                priced = ahead[-1] if climb.kind is SCORED else ahead[0]
                flags = ahead == rungs, climb.is_long_shot
                found.append(OpenComparison(ahead[0], priced, *flags, tuple(ahead[-1])))
        return found

    def routers(self, seconds, **state):
        def join():
            self.table = [*self.table, need(SCORED, "r", 512)]

        return EstimatedRouters(self.work, seconds, join, **state)


def test_the_table_comes_first_then_the_cheapest_comparison_and_long_shots_after_128_items():
    work = LoggedWork(c=100.0, d=0.1)
    dear = Climb(TIMED, "c", (8, 16))
    cheap = Climb(TIMED, "d", (8, 16))
    long_shot = Climb(SCORED, "a", (256,), is_long_shot=True)
    Scheduler(work).reproduce(Paper(work, dear, long_shot, cheap))
    assert work.log == [
        {"a": 4, "b": 4, "xy": 1},
        {"a": 16, "b": 16, "xy": 4},
        *({"d": 8}, {"d": 16}, {"c": 8}, {"c": 16}),
        {"a": 64, "b": 64, "xy": 16},
        {"a": 128, "b": 128},
        {"a": 256},
        {"xy": 32},
        {"b": 256, "xy": 64},
        {"a": 512, "b": 512},
    ]


def test_one_gpu_gets_half_the_floor():
    work = LoggedWork(gpus=1)
    Scheduler(work).reproduce(Paper(work, Climb(TIMED, "c", (8,))))
    assert work.log[1:3] == [{"a": 8, "b": 8, "xy": 2}, {"c": 8}]


def test_a_rung_that_does_not_fit_is_not_begun():
    work = LoggedWork(budget=300, c=100.0)
    Scheduler(work).reproduce(Paper(work, Climb(TIMED, "c", (8,))))
    assert work.decodes["c"] == 0 and work.decodes["a"] > 128


def test_a_claim_that_the_time_can_finish_goes_before_a_cheaper_one_that_it_cannot():
    work = LoggedWork(budget=200, c=10.0)
    Scheduler(work).reproduce(Paper(work, Climb(TIMED, "d", (8, 1000)), Climb(TIMED, "c", (16,))))
    assert work.log[2:4] == [{"c": 16}, {"d": 8}]


@given(st.floats(10, 1000), st.integers(1, 8), st.floats(0.1, 2))
def test_a_budget_is_kept_and_the_compared_runs_hold_the_same_items(budget, gpus, seconds):
    work = LoggedWork(budget + 10, gpus, a=seconds)
    Scheduler(work).reproduce(Paper(work))
    assert work.gpu_seconds / gpus <= budget + 10 + 1e-6
    assert work.decodes["a"] == work.decodes["b"] >= 4


def test_a_recipe_that_fits_is_trained_whole_after_one_rung_of_each_comparison():
    work = LoggedWork(budget=2000)
    paper = Paper(work, Climb(TIMED, "c", (8, 16)))
    routers = paper.routers(2500)
    Scheduler(work).reproduce(paper, [routers])
    assert routers.fitted_share == 1
    assert work.log[2:6] == [{"c": 8}, {"r": 4}, {"r": 16}, {"c": 16}]


@pytest.mark.parametrize(("budget", "items"), [(1, 4), (1000, 128)])
def test_a_recipe_that_does_not_fit_gives_provisional_routers_and_filled_rows(budget, items):
    work = LoggedWork(budget)
    paper = Paper(work)
    routers = paper.routers(100_000)
    Scheduler(work).reproduce(paper, [routers])
    assert 0 < routers.fitted_share < 0.02
    assert work.decodes["r"] >= items


@pytest.mark.parametrize(("stored", "is_fitted_again"), [(0.005, True), (0.2, False)])
def test_later_hours_add_examples_and_replace_routers_only_for_twice_as_many(
    stored, is_fitted_again
):
    work = LoggedWork(budget=1000)
    paper = Paper(work)
    routers = paper.routers(100_000, share=stored, fitted_share=stored)
    Scheduler(work).reproduce(paper, [routers])
    assert routers.share > stored + 0.009
    assert (routers.fitted_share > stored) == is_fitted_again


def test_the_time_that_a_small_table_leaves_goes_to_the_recipe():
    work = LoggedWork(budget=10_000)
    paper = Paper(work, items=16)
    routers = paper.routers(100_000)
    Scheduler(work).reproduce(paper, [routers])
    assert work.seconds_left < 1000


def test_the_other_cells_are_scored_while_routers_are_fitted():
    work = LoggedWork()
    paper = Paper(work)

    class SlowFit(EstimatedRouters):
        is_fitting = property(lambda _: work.decodes["a"] < 128, lambda *_: None)

    Scheduler(work).reproduce(paper, [SlowFit(work, 1000, paper.routers(0).on_fitted)])
    assert work.log[2:5] == [{"a": 64, "b": 64}, {"a": 128, "b": 128}, {"r": 4}]
