"""How often a claim gets the wrong verdict, on simulated items whose truth is known.

Run as `python -m scripts.simulate_claims`. It prints the table of results/simulations.md.

A scenario draws each method's counts for each item, and hands them to the code that decides real
claims. Its `lead` is 0 if the truth lies exactly on the claim's bound, 1 if the claim is true by
the scenario's margin, and -1 if it is false by as much.
"""

import argparse
from collections import Counter
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.random import Generator
from tabulate import tabulate

from dllm_bench.metrics.contrasts import Contrast, contrast, mean_contrast
from dllm_bench.metrics.counts import ANSWERS, Counts
from dllm_bench.metrics.decisions import FAILS, HOLDS, UNDECIDED, Comparison, decide
from dllm_bench.metrics.definitions import MEASURES, passes_waited, traced_positions
from dllm_bench.metrics.intervals import Values
from dllm_bench.metrics.measure import Scale
from dllm_bench.metrics.promotion import blocks_reached

Scenario = Callable[[Generator, int, int], list[Comparison]]  # from the items and the lead
MAX_BLOCKS = 6


def measure(metric: str, *sides: Counts | None) -> Contrast:
    """`sides` are the method, the one it is compared with, and the baseline."""
    ours, *others = (
        side and {**side, ANSWERS: np.ones(len(next(iter(side.values()))))} for side in sides
    )
    assert ours
    undefined = Contrast(0, np.inf, 1, 0, Scale())
    return contrast(MEASURES[metric], ours, *others) or undefined


def noise(random: Generator, items: int, spread: float) -> Values:
    """Factors with a mean of 1 and a long upper tail."""
    return random.lognormal(-(spread**2) / 2, spread, items)


def accuracy_change(random: Generator, items: int, points: float, churn: float) -> Contrast:
    """Each method alone is right on a share `churn` of the items, beside the true change."""
    wins = churn + max(0, points / 100)
    losses = churn + max(0, -points / 100)
    change = random.choice([1, -1, 0], items, p=[wins, losses, 1 - wins - losses])
    both = (change == 0) & (random.random(items) < 0.7)
    ours, theirs = ({"score": 1.0 * (both | (change == sign))} for sign in (1, -1))
    return measure("accuracy", ours, theirs)


def accuracy(random: Generator, items: int, lead: int, churn: float) -> list[Comparison]:
    return [Comparison(accuracy_change(random, items, 2 * lead - 2, churn), above=-2)]


def mean_accuracy(random: Generator, items: int, lead: int) -> list[Comparison]:
    tasks = [(0, 0.0), (0, 0.01), (-3, 0.02), (1, 0.05), (2, 0.05)]
    parts = [
        accuracy_change(random, items, 2 * lead - 2 + offset, churn) for offset, churn in tasks
    ]
    return [Comparison(mean_contrast(parts, "abcde"), above=-2, below=2)]


def judge_score(random: Generator, items: int, lead: int) -> list[Comparison]:
    """The whole loss comes from rare stories that fall from 5 to 1."""
    ours, theirs = random.choice([4.0, 5.0], (2, items), p=[0.1, 0.9])
    collapses = random.random(items) < (0.1 - 0.1 * lead) / 4
    sides = {"score": np.where(collapses, 1, ours)}, {"score": np.where(collapses, 5, theirs)}
    return [Comparison(measure("judge_score", *sides), above=-0.1, below=0.1)]


def rate_ratio(random: Generator, items: int, metric: str, ratio: float) -> Contrast:
    """The other method's cost is the same on every item, as vanilla's is on a whole canvas."""
    length = noise(random, items, 0.6)
    ours, theirs = (200 * length * noise(random, items, 0.2) for _ in range(2))
    cost = 500 * length * noise(random, items, 0.4) / ratio
    fixed = np.full(items, 500.0)
    return measure(
        metric,
        {"answer_tokens": ours, "passes": cost, "seconds": cost * noise(random, items, 0.1)},
        {"answer_tokens": theirs, "passes": fixed, "seconds": fixed * noise(random, items, 0.1)},
    )


def speed(random: Generator, items: int, lead: int, metric: str) -> list[Comparison]:
    estimate = rate_ratio(random, items, metric, 1.2**lead)
    return [Comparison(estimate, below=1) if metric == "passes" else Comparison(estimate, above=1)]


def mean_tps(random: Generator, items: int, lead: int) -> list[Comparison]:
    parts = [rate_ratio(random, items, "tps", 1.2 ** (lead + offset)) for offset in range(-2, 3)]
    return [Comparison(mean_contrast(parts, "abcde"), above=1)]


def every_task(random: Generator, items: int, lead: int, close: int) -> list[Comparison]:
    """Of 12 tasks, `close` have the lead, and on the rest the claim is true beyond doubt."""
    ratios = [1.2**lead] * close + [4] * (12 - close)
    return [Comparison(rate_ratio(random, items, "tps", ratio), above=1) for ratio in ratios]


def delay(random: Generator, items: int, lead: int) -> list[Comparison]:
    positions = 200 * noise(random, items, 0.6)

    def side(mean: float, spread: float) -> Counts:
        waited = positions * mean * noise(random, items, spread)
        return {traced_positions: positions, passes_waited: waited}

    return [Comparison(measure("delay", side(2.3 / 2**lead, 0.8), side(2.3, 0.4)), below=0)]


def flip_rate(random: Generator, items: int, lead: int) -> list[Comparison]:
    def side(rate: float) -> Counts:
        pairs = np.ceil(500 * noise(random, items, 0.8))
        rates = random.beta(2, 2 / rate - 2, items)
        return {"pairs": pairs, "flips": 1.0 * random.binomial(pairs.astype(int), rates)}

    return [Comparison(measure("flip_rate", side(0.1 / 2**lead), side(0.1)), below=0)]


def routers(random: Generator, items: int, lead: int) -> list[Comparison]:
    def side(percent: float) -> Counts:
        model = noise(random, items, 0.6)
        outside = model * percent / 100 * noise(random, items, 0.6)
        return {"model_seconds": model, "decode_seconds": model + outside}

    return [Comparison(measure("decoder_overhead", side(13 - 4 * lead), side(3)), below=10)]


def overlapping(random: Generator, items: int, alphas: list[float], r: float) -> list[Counts]:
    """Methods whose passes follow OBA's recurrence, and then their baseline."""
    blocks = np.minimum(random.geometric(0.4, items), MAX_BLOCKS)
    reached = (np.arange(blocks.max()) < blocks[:, None]).astype(float)
    difficulty = 12 * noise(random, items, 0.3)
    sides: list[Counts] = []
    for alpha, cost in [*((alpha, r) for alpha in alphas), (0, 1)]:
        by_block = np.cumsum((-alpha) ** np.arange(reached.shape[1]))
        passes = difficulty * (reached @ by_block) * noise(random, items, 0.15)
        seconds = cost * passes * noise(random, items, 0.1)
        counts: Counts = {blocks_reached: reached, "passes": passes, "pass_seconds": seconds}
        sides.append(counts)
    return sides


def break_even(random: Generator, items: int, lead: int) -> list[Comparison]:
    ours, baseline = overlapping(random, items, [0.26 + 0.25 * lead], r=1.26)
    return [Comparison(measure("break_even_margin_fit", ours, None, baseline), above=0)]


def rises_in_turn(random: Generator, items: int, lead: int) -> list[Comparison]:
    *methods, baseline = overlapping(random, items, [0.4 + 0.15 * lead * k for k in (-1, 0, 1)], 1)
    steps = (measure("alpha_fit", methods[k + 1], methods[k], baseline) for k in (0, 1))
    return [Comparison(step, above=0) for step in steps]


SCENARIOS: dict[str, Scenario] = {
    "Accuracy, 10% of answers differ (2 points)": partial(accuracy, churn=0.05),
    "Accuracy, rare losses only (2 points)": partial(accuracy, churn=0),
    "Accuracy, mean of 5 tasks (2 points)": mean_accuracy,
    "Judge's score, rare collapses (0.1)": judge_score,
    "TPS (1.2 times)": partial(speed, metric="tps"),
    "TPF (1.2 times)": partial(speed, metric="tpf"),
    "Passes (1.2 times)": partial(speed, metric="passes"),
    "TPS, mean of 5 tasks (1.2 times)": mean_tps,
    "TPS on each of 12 tasks, one close (1.2 times)": partial(every_task, close=1),
    "TPS on each of 12 tasks, all close (1.2 times)": partial(every_task, close=12),
    "Acceptance delay (2 times)": delay,
    "Flip rate (2 times)": flip_rate,
    "Routers' share of a pass (4 points)": routers,
    "Fitted α against r − 1 (0.25)": break_even,
    "Fitted α rises in turn (0.15 a step)": rises_in_turn,
}


def verdict_shares(scenario: Scenario, items: int, lead: int, trials: int) -> dict[str, float]:
    random = np.random.default_rng([items, lead + 1])
    verdicts = Counter(decide(scenario(random, items, lead)) for _ in range(trials))
    return {verdict: verdicts[verdict] / trials for verdict in (HOLDS, FAILS, UNDECIDED)}


def rates(scenario: Scenario, items: int, trials: int) -> tuple[float, float, float]:
    """The shares of false claims that hold, true ones that fail, and true ones left undecided.

    A truth on the bound counts as both false and true, and the worse share is given.
    """
    false, bound, true = (verdict_shares(scenario, items, lead, trials) for lead in (-1, 0, 1))
    return max(false[HOLDS], bound[HOLDS]), max(true[FAILS], bound[FAILS]), true[UNDECIDED]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--items", type=int, nargs="+", default=[10, 100, 1000])
    arguments = parser.parse_args()
    rows = []
    for name, scenario in SCENARIOS.items():
        found = (rates(scenario, items, arguments.trials) for items in arguments.items)
        rows.append([name, *("{:.1%} / {:.1%} / {:.0%}".format(*shares) for shares in found)])
    headings = ["Quantity (margin)", *(f"{items:,} items" for items in arguments.items)]
    print(tabulate(rows, headings, tablefmt="github"))


if __name__ == "__main__":
    main()
