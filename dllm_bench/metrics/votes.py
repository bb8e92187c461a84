"""pass@k and the majority vote of one item, from its verdicts under several seeds.

Each is the exact mean over all the ways to choose k of the seeds, and so has no bias.
"""

from collections.abc import Sequence
from functools import cache
from math import comb
from typing import NamedTuple

import numpy as np

from dllm_bench.graders.countdown import CountdownGrader
from dllm_bench.graders.maths import Gsm8kGrader, Math500Grader, MathsGrader
from dllm_bench.graders.maths_equality import same_answer
from dllm_bench.graders.text import ContainsGrader
from dllm_bench.metrics.intervals import Values
from dllm_bench.store.jsonl import Line

MATHS_GRADERS = {MathsGrader.name, Gsm8kGrader.name, Math500Grader.name}
FREE_FORM_GRADERS = {CountdownGrader.name, ContainsGrader.name}


class Candidate(NamedTuple):
    """An answer, with the number of seeds that gave it, and how many of those were right."""

    votes: int
    right: int


def pass_at_k(seeds: int, right: int) -> Values:
    """For k from 1 to `seeds`, the chance that at least one of k answers is right."""
    return np.array([1 - comb(seeds - right, k) / comb(seeds, k) for k in range(1, seeds + 1)])


def can_vote(verdict: Line) -> bool:
    """Not on programs, expressions or prose, where two right answers are seldom the same text."""
    is_program = "sandbox" in verdict
    return not is_program and verdict["grader"] not in FREE_FORM_GRADERS


def is_same_answer(first: Line, second: Line) -> bool:
    """Other graders extract an answer in one spelling, and a maths grader compares values."""
    if first["extracted"] == second["extracted"]:
        return True
    if first["grader"] not in MATHS_GRADERS or first["correct"] != second["correct"]:
        return False
    # Two right answers both equal the gold one, which spares the computer algebra.
    return first["correct"] or same_answer(first["extracted"], second["extracted"])


def candidates_of(verdicts: Sequence[Line]) -> list[Candidate]:
    """A response without an extracted answer casts no vote."""
    groups: list[list[Line]] = []
    for verdict in verdicts:
        if verdict["extracted"] is None:
            continue
        same = next((group for group in groups if is_same_answer(group[0], verdict)), None)
        if same is None:
            groups.append([verdict])
        else:
            same.append(verdict)
    return [Candidate(len(group), sum(line["correct"] for line in group)) for group in groups]


def vote_at_k(seeds: int, verdicts: Sequence[Line]) -> Values:
    """For k from 1 to `seeds`, the chance that the commonest of k answers is right.

    Of answers that tie, one is drawn at random. A seed that the decoder failed has no verdict.
    """
    if not any(verdict["correct"] for verdict in verdicts):
        return np.zeros(seeds)
    return chances_to_win(seeds, tuple(sorted(candidates_of(verdicts))))


@cache
def chances_to_win(seeds: int, candidates: tuple[Candidate, ...]) -> Values:
    silent = seeds - sum(candidate.votes for candidate in candidates)
    wins = np.zeros(seeds + 1)  # by k, the choices of k seeds that a right answer wins
    for index, (votes, right) in enumerate(candidates):
        if not right:
            continue
        rivals = [rival.votes for rival in candidates[:index] + candidates[index + 1 :]]
        for drawn in range(1, votes + 1):
            ways = ways_to_fall_short(rivals, silent, drawn)
            wins[drawn : drawn + len(ways)] += right / votes * comb(votes, drawn) * ways
    return wins[1:] / [float(comb(seeds, k)) for k in range(1, seeds + 1)]


def ways_to_fall_short(rivals: list[int], silent: int, winning: int) -> Values:
    """By their number, the choices of other seeds in which no rival has over `winning` votes.

    A choice in which t rivals have exactly that many counts as 1 / (1 + t).
    """
    size = silent + sum(rivals) + 1
    ways = np.zeros((size, len(rivals) + 1))  # by the seeds chosen, and by the rivals that tie
    ways[: silent + 1, 0] = [comb(silent, chosen) for chosen in range(silent + 1)]
    for votes in rivals:
        before = ways.copy()
        for drawn in range(1, min(votes, winning) + 1):
            added = float(comb(votes, drawn)) * before[:-drawn]
            ways[drawn:] += np.roll(added, 1, axis=1) if drawn == winning else added
    return ways @ (1 / np.arange(1, len(rivals) + 2))
