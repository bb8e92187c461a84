"""How many of the papers' claims one night decides. No model runs, and nothing is stored.

    python -m scripts.simulate_night --trials 40

It drives the scheduler and the verdict rule of `reproduce`, with the estimated costs of an H100
and with items that are drawn as if the published figures were true.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from tabulate import tabulate

from dllm_bench.metrics.claims.layout import Claim, ItemKind
from dllm_bench.metrics.decisions import FAILS, UNDECIDED
from dllm_bench.reproduce.cells import plan_tables
from dllm_bench.reproduce.forecast.night import Night, NightPlan
from dllm_bench.reproduce.papers import ReproduceOptions

# Each paper's file starts with its main claims. The others are about sizes and further ablations.
MAIN_CLAIMS = {"eb_decode": 5, "lsp": 6, "oba": 6}
NIGHTS = {"8 hours, 1 GPU": (8, 1), "8 hours, 8 GPUs": (8, 8), "No limit": (None, 8)}


@dataclass(frozen=True)
class Outcome:
    verdicts: dict[str, str]  # by claim
    main_decided: int
    decided_with_provisional_routers: int  # of the main claims
    fewest_scored: int  # in a cell of Table 1
    fewest_timed: int
    routers_share: float
    gpu_hours: float
    rounds: int


@cache
def night_plan() -> NightPlan:
    options = ReproduceOptions.parse([])
    return NightPlan(plan_tables(options), options, stored={})


def main_claims(plan: NightPlan) -> list[Claim]:
    return [claim for paper in plan.papers for claim in paper.claims[: MAIN_CLAIMS[paper.paper]]]


def simulate(plan: NightPlan, hours: float | None, gpus: int, seed: int) -> Outcome:
    night = Night(plan, hours, gpus, seed)
    standings = {c.claim: night.standing(c) for paper in plan.papers for c in paper.claims}
    main = [standings[claim.claim] for claim in main_claims(plan)]
    decided = [standing for standing in main if standing.verdict != UNDECIDED]
    provisional = [s for s in decided if any(each.is_provisional for each in s.comparisons)]
    cells = [cell for table in plan.tables if table.is_main for cell in table.cells]
    return Outcome(
        verdicts={claim: standing.verdict for claim, standing in standings.items()},
        main_decided=len(decided),
        decided_with_provisional_routers=len(provisional),
        fewest_scored=min(night.items_in(cell, ItemKind.SCORED) for cell in cells),
        fewest_timed=min(night.items_in(cell, ItemKind.TIMED) for cell in cells),
        routers_share=min(routers.share for routers in night.routers.values()),
        gpu_hours=night.work.gpu_seconds / 3600,
        rounds=night.work.rounds,
    )


def with_error(values: list[float]) -> str:
    return f"{np.mean(values):.1f} ± {np.std(values, ddof=1) / np.sqrt(len(values)):.1f}"


def summary_rows(plan: NightPlan, nights: list[list[Outcome]]) -> list[list[str]]:
    def row(name: str, value: Callable[[Outcome], float], show: Callable = with_error) -> list[str]:
        return [name, *(show([value(outcome) for outcome in outcomes]) for outcomes in nights)]

    def count(verdict: str) -> Callable[[Outcome], int]:
        return lambda outcome: list(outcome.verdicts.values()).count(verdict)

    claims = len(nights[0][0].verdicts)
    return [
        row(f"Decided, of the {len(main_claims(plan))} main claims", lambda o: o.main_decided),
        row("Of those, with provisional routers", lambda o: o.decided_with_provisional_routers),
        row(f"Decided, of all {claims} claims", lambda o: claims - count(UNDECIDED)(o)),
        row("Of those, wrongly failed", count(FAILS)),
        row("Fewest scored items in a cell of Table 1", lambda o: o.fewest_scored, min),
        row("Fewest timed items in a cell of Table 1", lambda o: o.fewest_timed, min),
        row("Percent of the routers' recipe", lambda o: 100 * o.routers_share),
        row("H100-hours", lambda o: o.gpu_hours),
        row("Rounds", lambda o: o.rounds),
    ]


def claim_rows(nights: list[list[Outcome]]) -> list[list[str]]:
    def decided(claim: str, outcomes: list[Outcome]) -> str:
        return f"{np.mean([outcome.verdicts[claim] != UNDECIDED for outcome in outcomes]):.0%}"

    claims = nights[0][0].verdicts
    return [[claim, *(decided(claim, outcomes) for outcomes in nights)] for claim in claims]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=40, help="for each kind of night")
    trials = range(parser.parse_args().trials)
    plan = night_plan()
    nights = [[simulate(plan, *night, seed) for seed in trials] for night in NIGHTS.values()]
    for heading, rows in (("", summary_rows(plan, nights)), ("Decided in", claim_rows(nights))):
        print(tabulate(rows, [heading, *NIGHTS], tablefmt="github", disable_numparse=True), "\n")


if __name__ == "__main__":
    main()
