"""The verdict on a cell: whether our number agrees with the published one."""

from typing import NamedTuple

from dllm_bench.metrics.decisions import FEWEST_ITEMS, MAX_ERROR_RATE, UNDECIDED
from dllm_bench.metrics.definitions import MeasureName
from dllm_bench.metrics.likeness import Aspect
from dllm_bench.metrics.scores import JUDGED
from dllm_bench.metrics.tables.results import Result

CONSISTENT = "consistent"
DIFFERS = "differs"
NOT_COMPARABLE = "not comparable"
SPEEDUP_TOLERANCE = 0.2
# The widest intervals that can be consistent. All 164 items of HumanEval give up to 15 points.
WIDEST_ACCURACY = 20
WIDEST_JUDGED = 0.4
WIDEST_SPEEDUP = (1 + SPEEDUP_TOLERANCE) / (1 - SPEEDUP_TOLERANCE)  # its upper end over its lower
RULE = (
    "An accuracy is consistent when the published value lies in our interval; a speed-up, when "
    "ours is within 20% of the published value or that lies in our interval. If the interval is "
    "too wide to tell, the cell is undecided. Absolute TPS depends on the hardware, and gets no "
    "verdict."
)


class CellVerdict(NamedTuple):
    word: str
    reason: str = ""


def reasons_not_comparable(row: Result, metric: MeasureName) -> list[str]:
    cell = row.cell
    coverage = row.coverage
    found = cell.differences_from_paper
    if metric == "accuracy" and cell.unlike_accuracy:
        found.append(cell.unlike_accuracy)
    if row.tasks:
        return found + [why for task in row.tasks for why in reasons_not_comparable(task, metric)]
    # Answers that still wait for the judge have valid timings.
    if row.status in ("failed", "not run") or (row.status, metric) == ("ungraded", "accuracy"):
        return [*found, f"the cell is {row.status}"]
    listed = coverage.listed_items
    papers = cell.items or coverage.listed_items
    if listed > papers or (coverage.lists_whole_task and listed != papers):
        found.append("its data does not have the paper's number of items")
    if metric == "accuracy" and coverage.error_share > MAX_ERROR_RATE:
        found.append("more than a tenth of its items ended in an error")
    if metric == "speedup" and coverage.undecoded_share > MAX_ERROR_RATE:
        found.append("more than a tenth of its timed items ended in an error")
    if metric == "speedup" and row.facts["device_type"] != "cuda":
        found.append("it was not timed on a GPU")
    if metric == "accuracy" and metric not in row.values and row.facts["n"]:
        found.append("its answers lack this score")
    if metric == "speedup" and Aspect.TIMES in row.unlike:
        found.append("it and its baseline were not timed under the same conditions")
    elif metric == "speedup" and metric not in row.values and coverage.paired_speed_items:
        found.append("its answers or its baseline's are all empty")
    return found


def fewest_items(row: Result, metric: MeasureName) -> int:
    if row.tasks:
        return min(fewest_items(task, metric) for task in row.tasks)
    return row.facts["n"] if metric == "accuracy" else row.coverage.paired_speed_items


def is_narrow(row: Result, metric: MeasureName) -> bool:
    _, low, high = row.values[metric]
    if low is None or high is None:
        return False
    if metric == "speedup":
        return high <= WIDEST_SPEEDUP * low
    return high - low <= (WIDEST_JUDGED if row.cell.score in JUDGED else WIDEST_ACCURACY)


def verdict_on(row: Result, metric: MeasureName) -> CellVerdict | None:
    """None if the paper gives no figure, or if this metric never gets a verdict."""
    cell = row.cell
    is_by_definition = metric == "speedup" and cell.method == cell.baseline
    if metric not in ("accuracy", "speedup") or metric not in cell.published or is_by_definition:
        return None
    reasons = reasons_not_comparable(row, metric)
    if reasons:
        return CellVerdict(NOT_COMPARABLE, "; ".join(dict.fromkeys(reasons)))
    if fewest_items(row, metric) < FEWEST_ITEMS:
        return CellVerdict(UNDECIDED, f"it has fewer than {FEWEST_ITEMS} items to go on")
    if metric == "speedup" and row.is_timed_apart:
        return CellVerdict(UNDECIDED, "it and its baseline were not timed in turn")
    ours = row.values[metric]
    published = cell.published[metric]
    is_near = metric == "speedup" and abs(ours.value - published) <= SPEEDUP_TOLERANCE * published
    if ours.low is not None and not is_near and not ours.contains(published):
        if row.is_provisional:
            return CellVerdict(UNDECIDED, "provisional routers cannot refute a published figure")
        return CellVerdict(DIFFERS)
    if is_narrow(row, metric):
        return CellVerdict(CONSISTENT)
    return CellVerdict(UNDECIDED, "its interval is too wide to tell")
