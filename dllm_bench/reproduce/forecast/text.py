"""The forecast as a dry run prints it."""

from collections import defaultdict
from statistics import median_low

from tabulate import tabulate

from dllm_bench.metrics.claims.layout import Claim, ItemKind
from dllm_bench.metrics.decisions import UNDECIDED
from dllm_bench.reproduce.cells import PlannedCell, PlannedTable
from dllm_bench.reproduce.forecast.night import Night, NightPlan
from dllm_bench.reproduce.forecast.stored import StoredCell, stored_cells
from dllm_bench.reproduce.papers import ReproduceOptions
from dllm_bench.words import counted

TRIALS = 5


def cells_text(table: PlannedTable, nights: list[Night]) -> str:
    rows: defaultdict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for planned in table.cells:
        scored = median_low(night.items_in(planned, ItemKind.SCORED) for night in nights)
        timed = median_low(night.items_in(planned, ItemKind.TIMED) for night in nights)
        rows[planned.cell.model, planned.cell.task][planned.cell.method] = f"{scored:,} / {timed}"
    labelled = [{"model": model, "task": task} | items for (model, task), items in rows.items()]
    body = tabulate(labelled, headers="keys")
    return f"{table.table.title}: scored / timed items in each cell\n{body}\n"


def routers_text(plan: NightPlan, nights: list[Night]) -> str:
    lines = []
    for key in plan.recipe_seconds:
        planned = next(cell for cell, routers in plan.routers_of.items() if routers == key)
        share = median_low(night.routers[key].share for night in nights)
        state = "the whole recipe" if share == 1 else f"provisional, on {share:.1%} of the recipe"
        length = planned.speed[0].settings.gen_length
        lines.append(f"Routers of {planned.cell.model} at length {length}: {state}\n")
    return "".join(lines)


def prospect(claim: Claim, plan: NightPlan, nights: list[Night]) -> tuple[str, bool]:
    """In words, and whether the claim is likely to be decided."""
    if not plan.has_figures_for(claim):
        return "no published figure to forecast from", False
    verdicts = [night.standing(claim).verdict for night in nights]
    decided = [verdict for verdict in verdicts if verdict != UNDECIDED]
    is_likely = 2 * len(decided) > len(verdicts)
    trials = f"{len(decided)} of {len(verdicts)}"
    if is_likely:
        return f"likely: {max(sorted(set(decided)), key=decided.count)} ({trials})", True
    return f"unlikely ({trials})", False


def claims_text(plan: NightPlan, nights: list[Night]) -> str:
    rows = []
    likely = 0
    for paper in plan.papers:
        for claim in paper.claims:
            words, is_likely = prospect(claim, plan, nights)
            rows.append([paper.paper, claim.claim, words])
            likely += is_likely
    if not rows:
        return ""
    body = tabulate(rows, headers=["paper", "claim", "decided (trials)"], disable_numparse=True)
    return f"Likely to be decided: {likely} of {counted(len(rows), 'claim')}\n{body}\n"


def forecast_text(tables: list[PlannedTable], options: ReproduceOptions, gpus: int) -> str:
    if options.is_tiny:
        return "There is no forecast at tiny scale, since the costs are those of real models.\n"
    stored: dict[PlannedCell, StoredCell] = {}
    for table in tables:
        stored |= stored_cells(table, options.folder)
    plan = NightPlan(tables, options, stored)
    start = f"from the items in {options.folder}" if stored else "with nothing stored"
    hours = options.command.hours
    nights = [Night(plan, hours, gpus, seed) for seed in range(TRIALS)]
    used = median_low(night.work.gpu_seconds for night in nights) / gpus / 3600
    length = "with no time limit" if hours is None else f"for hours={hours:g}"
    parts = [
        f"Forecast {length} on {counted(gpus, 'H100')}: {used:.1f} hours of work\n",
        *(cells_text(table, nights) for table in tables),
        routers_text(plan, nights),
        claims_text(plan, nights),
        f"This is the middle of {TRIALS} simulated nights, which start {start}. Their costs are "
        "those estimated for the papers' models, and their answers are drawn as if the published "
        "figures were true.\n",
    ]
    return "\n".join(part for part in parts if part)
