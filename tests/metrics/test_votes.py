"""pass@k and the majority vote, against a count of every choice of seeds."""

from collections import Counter
from itertools import combinations
from statistics import fmean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dllm_bench.metrics.votes import can_vote, pass_at_k, vote_at_k

RIGHT = {"a", "b"}  # as in a puzzle with two solutions
FAILED = "failed"


def verdict(extracted, correct, grader="exact"):
    return {"extracted": extracted, "correct": correct, "grader": grader}


def counted_vote(answers):
    votes = Counter(answer for answer in answers if answer not in (None, FAILED))
    winners = [answer for answer in votes if votes[answer] == max(votes.values())]
    return fmean(answer in RIGHT for answer in winners) if winners else 0


@settings(max_examples=150)
@given(st.lists(st.sampled_from([*"abxyz", None, FAILED]), min_size=1, max_size=8))
def test_both_equal_a_brute_force_count(answers):
    seeds = len(answers)
    verdicts = [verdict(answer, answer in RIGHT) for answer in answers if answer != FAILED]
    choices = [list(combinations(answers, k)) for k in range(1, seeds + 1)]
    passes = [fmean(not RIGHT.isdisjoint(chosen) for chosen in of_k) for of_k in choices]
    assert pass_at_k(seeds, sum(answer in RIGHT for answer in answers)) == pytest.approx(passes)
    votes = [fmean(map(counted_vote, of_k)) for of_k in choices]
    assert vote_at_k(seeds, verdicts) == pytest.approx(votes)


def test_many_seeds_do_not_overflow():
    verdicts = [verdict("a", True)] * 70 + [verdict("x", False)] * 40
    chances = vote_at_k(128, verdicts)
    assert (chances[0], chances[-1]) == pytest.approx((70 / 128, 1))


@pytest.mark.parametrize(
    ("right", "wrong", "chance"),
    [
        (["18", "18.0", "$18"], ["7", "7"], 1),
        (["18", "18"], ["0.5", "\\frac{1}{2}", "1/2"], 0),
        (["18", "18"], ["0.5", "\\frac{1}{2}", "3"], 0.5),
    ],
)
def test_a_maths_vote_joins_the_spellings_of_a_value(right, wrong, chance):
    verdicts = [verdict(answer, answer in right, "gsm8k") for answer in right + wrong]
    assert vote_at_k(5, verdicts)[-1] == pytest.approx(chance)


def test_programs_and_expressions_have_no_vote():
    assert can_vote(verdict("B", True, "choice"))
    assert not can_vote(verdict("1 + 2", True, "countdown"))
    assert not can_vote(verdict("def f(): pass", True, "humaneval") | {"sandbox": "none"})
