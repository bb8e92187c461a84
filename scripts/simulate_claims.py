"""How often a claim gets the wrong verdict, on simulated items whose truth is known.

Run as `python -m scripts.simulate_claims`. It prints the table of results/simulations.md.

A scenario draws each method's counts for each item. A night then stores them bit by bit, and every
half hour the code that decides real claims looks at what is stored. A scenario's `lead` is 0 if the
truth lies exactly on the claim's bound, 1 if the claim is true by the scenario's margin, and -1 if
it is false by as much.
"""

import argparse
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
from numpy.random import Generator
from tabulate import tabulate

from dllm_bench.metrics.claims.layout import Claim, ClaimTest
from dllm_bench.metrics.claims.rungs import RUNGS, TaskItems, claim_standing
from dllm_bench.metrics.contrasts import Contrast, contrast
from dllm_bench.metrics.counts import ANSWERS, Counts
from dllm_bench.metrics.decisions import FAILS, HOLDS
from dllm_bench.metrics.definitions import MEASURES, passes_waited, traced_positions
from dllm_bench.metrics.intervals import Values
from dllm_bench.metrics.promotion import blocks_reached

MAX_BLOCKS = 6
LOOKS = 16  # one every half hour, for 8 hours
Sides = Sequence[Counts | None]  # the method, the one it is compared with, and the baseline


@dataclass(frozen=True)
class Drawn:
    """One comparison, with the counts of each of its tasks."""

    metric: str
    tasks: list[Sides]
    above: float | None = None
    below: float | None = None


Scenario = Callable[[Generator, int, int], list[Drawn]]  # from the items and the lead


def measure(metric: str, sides: Sides, items: int) -> Contrast | None:
    """On the first so many items."""

    def first(side: Counts) -> Counts:
        return {ANSWERS: np.ones(items), **{key: side[key][:items] for key in side}}

    ours, *others = (side and first(side) for side in sides)
    assert ours
    return contrast(MEASURES[metric], ours, *others)


def noise(random: Generator, items: int, spread: float) -> Values:
    """Factors with a mean of 1 and a long upper tail."""
    return random.lognormal(-(spread**2) / 2, spread, items)


def accuracy_change(random: Generator, items: int, points: float, churn: float) -> Sides:
    """Each method alone is right on a share `churn` of the items, beside the true change."""
    wins = churn + max(0, points / 100)
    losses = churn + max(0, -points / 100)
    change = random.choice([1, -1, 0], items, p=[wins, losses, 1 - wins - losses])
    both = (change == 0) & (random.random(items) < 0.7)
    return [{"score": 1.0 * (both | (change == sign))} for sign in (1, -1)]


def accuracy(random: Generator, items: int, lead: int, churn: float) -> list[Drawn]:
    return [Drawn("accuracy", [accuracy_change(random, items, 2 * lead - 2, churn)], above=-2)]


def mean_accuracy(random: Generator, items: int, lead: int) -> list[Drawn]:
    tasks = [(0, 0.0), (0, 0.01), (-3, 0.02), (1, 0.05), (2, 0.05)]
    parts = [
        accuracy_change(random, items, 2 * lead - 2 + offset, churn) for offset, churn in tasks
    ]
    return [Drawn("accuracy", parts, above=-2)]


def judge_score(random: Generator, items: int, lead: int) -> list[Drawn]:
    """The whole loss comes from rare stories that fall from 5 to 1."""
    ours, theirs = random.choice([4.0, 5.0], (2, items), p=[0.1, 0.9])
    collapses = random.random(items) < (0.1 - 0.1 * lead) / 4
    sides = {"score": np.where(collapses, 1, ours)}, {"score": np.where(collapses, 5, theirs)}
    return [Drawn("judge_score", [sides], above=-0.1)]


def rate_ratio(random: Generator, items: int, ratio: float) -> Sides:
    """The other method's cost is the same on every item, as vanilla's is on a whole canvas."""
    length = noise(random, items, 0.6)
    ours, theirs = (200 * length * noise(random, items, 0.2) for _ in range(2))
    cost = 500 * length * noise(random, items, 0.4) / ratio
    fixed = np.full(items, 500.0)
    return (
        {"answer_tokens": ours, "passes": cost, "seconds": cost * noise(random, items, 0.1)},
        {"answer_tokens": theirs, "passes": fixed, "seconds": fixed * noise(random, items, 0.1)},
    )


def speed(random: Generator, items: int, lead: int, metric: str) -> list[Drawn]:
    tasks = [rate_ratio(random, items, 1.2**lead)]
    return [Drawn(metric, tasks, below=1) if metric == "passes" else Drawn(metric, tasks, above=1)]


def mean_tps(random: Generator, items: int, lead: int) -> list[Drawn]:
    parts = [rate_ratio(random, items, 1.2 ** (lead + offset)) for offset in range(-2, 3)]
    return [Drawn("tps", parts, above=1)]


def every_task(random: Generator, items: int, lead: int, close: int) -> list[Drawn]:
    """Of 12 tasks, `close` have the lead, and on the rest the claim is true beyond doubt."""
    ratios = [1.5**lead] * close + [4] * (12 - close)
    return [Drawn("tps", [rate_ratio(random, items, ratio)], above=1) for ratio in ratios]


def delay(random: Generator, items: int, lead: int) -> list[Drawn]:
    positions = 200 * noise(random, items, 0.6)

    def side(mean: float, spread: float) -> Counts:
        waited = positions * mean * noise(random, items, spread)
        return {traced_positions: positions, passes_waited: waited}

    return [Drawn("delay", [(side(2.3 / 2**lead, 0.8), side(2.3, 0.4))], below=0)]


def flip_rate(random: Generator, items: int, lead: int) -> list[Drawn]:
    def side(rate: float) -> Counts:
        pairs = np.ceil(500 * noise(random, items, 0.8))
        rates = random.beta(2, 2 / rate - 2, items)
        return {"pairs": pairs, "flips": 1.0 * random.binomial(pairs.astype(int), rates)}

    return [Drawn("flip_rate", [(side(0.1 / 2**lead), side(0.1))], below=0)]


def routers(random: Generator, items: int, lead: int) -> list[Drawn]:
    def side(percent: float) -> Counts:
        model = noise(random, items, 0.6)
        outside = model * percent / 100 * noise(random, items, 0.6)
        return {"model_seconds": model, "decode_seconds": model + outside}

    return [Drawn("decoder_overhead", [(side(13 - 4 * lead), side(3))], below=10)]


def overlapping(random: Generator, items: int, alphas: list[float]) -> list[Counts]:
    """Methods whose passes follow OBA's recurrence, and then their baseline."""
    blocks = np.minimum(random.geometric(0.4, items), MAX_BLOCKS)
    reached = (np.arange(blocks.max()) < blocks[:, None]).astype(float)
    difficulty = 12 * noise(random, items, 0.3)
    sides: list[Counts] = []
    for alpha in [*alphas, 0]:
        by_block = np.cumsum((-alpha) ** np.arange(reached.shape[1]))
        passes = difficulty * (reached @ by_block) * noise(random, items, 0.15)
        counts: Counts = {blocks_reached: reached, "passes": passes}
        sides.append(counts)
    return sides


def break_even(random: Generator, items: int, lead: int) -> list[Drawn]:
    ours, baseline = overlapping(random, items, [0.26 + 0.25 * lead])
    return [Drawn("alpha_fit", [(ours, None, baseline)], above=0.26)]


def rises_in_turn(random: Generator, items: int, lead: int) -> list[Drawn]:
    *methods, baseline = overlapping(random, items, [0.4 + 0.15 * lead * k for k in (-1, 0, 1)])
    return [Drawn("alpha_fit", [(methods[k + 1], methods[k], baseline)], above=0) for k in (0, 1)]


def lossless(random: Generator, items: int, lead: int) -> list[Drawn]:
    is_same = random.random(items) < 0.98 + 0.02 * lead
    return [Drawn("same_as_baseline", [[{"score": is_same.astype(np.float64)}]], above=98)]


SCENARIOS: dict[str, Scenario] = {
    "Accuracy, 10% of answers differ (2 points)": partial(accuracy, churn=0.05),
    "Accuracy, rare losses only (2 points)": partial(accuracy, churn=0),
    "Accuracy, mean of 5 tasks (2 points)": mean_accuracy,
    "Judge's score, rare collapses (0.1)": judge_score,
    "TPS (1.2 times)": partial(speed, metric="tps"),
    "TPF (1.2 times)": partial(speed, metric="tpf"),
    "Passes (1.2 times)": partial(speed, metric="passes"),
    "TPS, mean of 5 tasks (1.2 times)": mean_tps,
    "TPS on each of 12 tasks, one close (1.5 times)": partial(every_task, close=1),
    "TPS on each of 12 tasks, all close (1.5 times)": partial(every_task, close=12),
    "Acceptance delay (2 times)": delay,
    "Flip rate (2 times)": flip_rate,
    "Routers' share of a pass (4 points)": routers,
    "Fitted α against the published r − 1 (0.25)": break_even,
    "Fitted α rises in turn (0.15 a step)": rises_in_turn,
    "Same answers as the baseline (2 points)": lossless,
}


def verdicts_seen(comparisons: list[Drawn], items: int) -> set[str]:
    """At the looks of a night in which the stored items grow evenly, up to the last rung."""
    tests = []
    tasks = {}
    for number, drawn in enumerate(comparisons):
        names = [f"{number}.{index}" for index in range(len(drawn.tasks))]
        labels = {"table": "", "method": "", "models": [""], "tasks": names, "over": "mean"}
        tests.append(ClaimTest(metric=drawn.metric, above=drawn.above, below=drawn.below, **labels))
        for name, sides in zip(names, drawn.tasks, strict=True):
            tasks[name] = TaskItems(items, 0, cache(partial(measure, drawn.metric, sides)), name)
    claim = Claim(claim="simulated", tests=tests)
    last_rung = min(items, RUNGS[tests[0].kind][-1])

    def verdict_with(stored: int) -> str:
        return claim_standing(
            claim, lambda _, __, name: replace(tasks[name], stored=stored)
        ).verdict

    return {verdict_with(last_rung * look // LOOKS) for look in range(1, LOOKS + 1)}


def verdict_shares(scenario: Scenario, items: int, lead: int, trials: int) -> dict[str, float]:
    """The shares of the nights in which the claim ever holds, and ever fails."""
    random = np.random.default_rng([items, lead + 1])
    seen: Counter[str] = Counter()
    for _ in range(trials):
        seen.update(verdicts_seen(scenario(random, items, lead), items))
    return {verdict: seen[verdict] / trials for verdict in (HOLDS, FAILS)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000, help="a tenth as many off the bound")
    parser.add_argument("--items", type=int, default=500, help="that each task has")
    arguments = parser.parse_args()
    rows = []
    for name, scenario in SCENARIOS.items():
        shares = partial(verdict_shares, scenario, arguments.items)
        bound = shares(0, arguments.trials)
        true = shares(1, arguments.trials // 10)
        false = shares(-1, arguments.trials // 10)
        errors = [f"{bound[HOLDS]:.1%}", f"{bound[FAILS]:.1%}"]
        rows.append([name, *errors, f"{true[HOLDS]:.0%}", f"{false[FAILS]:.0%}"])
    on_bound = ["On the bound: ever holds", "On the bound: ever fails"]
    headings = ["Quantity (margin)", *on_bound, "True: holds", "False: fails"]
    print(tabulate(rows, headings, tablefmt="github"))


if __name__ == "__main__":
    main()
