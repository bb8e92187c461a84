"""Averages each method over tasks, and ranks those that were measured on the same benchmarks."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import combinations, combinations_with_replacement

from dllm_bench.metrics.contrasts import mean_contrast
from dllm_bench.metrics.decisions import FEWEST_ITEMS
from dllm_bench.metrics.intervals import Estimate
from dllm_bench.metrics.leaderboard.benchmarks import (
    Benchmark,
    Entry,
    Method,
    entries_of,
    find_benchmarks,
)
from dllm_bench.metrics.tables.results import Results
from dllm_bench.words import comma_list

MEANS = ("accuracy", "speedup", "latency_ratio", "flops_per_token")
AGAINST_BASELINE = ("speedup", "latency_ratio")
Open = dict[Method, set[Benchmark]]  # each method's benchmarks that are in no group yet


@dataclass
class Standing:
    """A row of the leaderboard."""

    method: Method
    benchmarks: list[Benchmark]
    group: int | None = None  # the rows of a group have the same benchmarks
    rank: int | None = None  # within its group
    ahead_of: list[Method] = field(default_factory=list)
    means: dict[str, Estimate] = field(default_factory=dict)
    sources: dict[str, list[Entry]] = field(default_factory=dict)  # by measure, what it averages
    notes: list[str] = field(default_factory=list)


def standing_on(method: Method, benchmarks: list[Benchmark], group: int) -> Standing:
    """A measure that one task lacks has no mean."""
    standing = Standing(method, benchmarks, group)
    tasks = [benchmark.task for benchmark in benchmarks]
    for measure in MEANS:
        found = {each.name: each.best_entry(method, measure) for each in benchmarks}
        entries = [entry for entry in found.values() if entry]
        lacking = [name for name, entry in found.items() if not entry]
        if entries and lacking:
            standing.notes.append(f"It has no {measure} on {comma_list(lacking)}, and so no mean.")
        elif measure in AGAINST_BASELINE and len({entry.baseline for entry in entries}) > 1:
            standing.notes.append(f"It has no mean {measure}, as its tasks' baselines differ.")
        elif entries:
            parts = [entry.contrast(measure) for entry in entries]
            standing.means[measure] = mean_contrast(list(filter(None, parts)), tasks).estimate
            standing.sources[measure] = entries
    used = {entry.runs for entries in standing.sources.values() for entry in entries}
    for benchmark in benchmarks:
        if any(entry.runs not in used for entry in benchmark.entries[method]):
            standing.notes.append(
                f"It has further runs on {benchmark.name}, which are not averaged in: each mean "
                "takes the largest run of the decoder's newest version."
            )
    return standing


def leader_of(first: Method, second: Method, benchmarks: list[Benchmark]) -> Method | None:
    """The one with the higher mean accuracy, if the paired interval shows it."""
    first, second = sorted((first, second))
    leads = [each.leads[first, second] for each in benchmarks if (first, second) in each.leads]
    if len(leads) < len(benchmarks):
        return None
    lead = mean_contrast(leads, [benchmark.task for benchmark in benchmarks])
    value, low, _ = lead.estimate
    if lead.fewest_items < FEWEST_ITEMS or low is None or lead.estimate.contains(0):
        return None
    return first if value > 0 else second


def shared_ranks(ahead_of: dict[Method, list[Method]]) -> dict[Method, int]:
    """A new rank starts only where every method above is ahead of every method below.

    So two methods that the data cannot tell apart always share a rank.
    """
    order = sorted(ahead_of, key=lambda method: -len(ahead_of[method]))
    ranks = {}
    rank = 1
    for place, method in enumerate(order):
        below = set(order[place:])
        if all(below.issubset(ahead_of[above]) for above in order[:place]):
            rank = place + 1
        ranks[method] = rank
    return ranks


def rank_group(standings: list[Standing]) -> None:
    ahead_of = {standing.method: standing.ahead_of for standing in standings}
    for first, second in combinations(ahead_of, 2):
        leader = leader_of(first, second, standings[0].benchmarks)
        if leader:
            ahead_of[leader].append(second if leader == first else first)
    ranks = shared_ranks(ahead_of)
    for standing in standings:
        standing.rank = ranks[standing.method]


def widest_ground(remaining: Open, order: list[Benchmark]) -> list[Benchmark]:
    """The benchmarks, one for each task, that fill the most cells of a table without a gap."""

    def one_for_each_task(shared: frozenset[Benchmark]) -> list[Benchmark]:
        by_task: dict[str, Benchmark] = {}
        for benchmark in order:
            if benchmark in shared:
                by_task.setdefault(benchmark.task, benchmark)
        return list(by_task.values())

    def size(ground: list[Benchmark]) -> tuple[bool, int, int]:
        methods = sum(benchmarks.issuperset(ground) for benchmarks in remaining.values())
        return len(ground) > 1, methods * len(ground), len(ground)

    distinct = dict.fromkeys(map(frozenset, remaining.values()))
    shared = (first & second for first, second in combinations_with_replacement(distinct, 2))
    return max(map(one_for_each_task, shared), key=size)


def grouped_standings(benchmarks: list[Benchmark]) -> list[Standing]:
    """A method is in a second group only with a second setting of several tasks."""
    remaining: Open = defaultdict(set)
    for benchmark in benchmarks:
        for method in benchmark.entries:
            remaining[method].add(benchmark)
    groups: list[list[Standing]] = []
    while remaining:
        ground = widest_ground(remaining, benchmarks)
        methods = [method for method in sorted(remaining) if remaining[method].issuperset(ground)]
        group = [standing_on(method, ground, len(groups) + 1) for method in methods]
        only_lacks_tasks = bool(groups) and set(ground) < set(groups[0][0].benchmarks)
        if not groups or (len(methods) > 1 and not only_lacks_tasks):
            rank_group(group)
        groups.append(sorted(group, key=lambda row: (row.rank or 0, -row.means["accuracy"].value)))
        for method in methods:
            remaining[method].difference_update(ground)
            if len({benchmark.task for benchmark in remaining[method]}) < 2:
                del remaining[method]
    return [standing for group in groups for standing in group]


def why_apart(standing: Standing, first_ground: list[Benchmark]) -> list[str]:
    """Why a row is not in the first group."""
    ours = {benchmark.task: benchmark for benchmark in standing.benchmarks}
    lacking = [benchmark.task for benchmark in first_ground if benchmark.task not in ours]
    reasons = [f"lacks {comma_list(lacking)}"] if lacking else []
    other = [each.task for each in first_ground if ours.get(each.task, each) is not each]
    if other:
        reasons.append(f"has other settings on {comma_list(other)}")
    return [f"It is not ranked with group 1: it {' and '.join(reasons)}."] if reasons else []


def leaderboard(tables: Iterable[Results]) -> list[Standing]:
    """Empty unless the tables have accuracies on several tasks."""
    entries = entries_of(tables)
    benchmarks = find_benchmarks(entry for entry in entries if not entry.why_unusable)
    standings = grouped_standings(benchmarks)
    if not standings:
        return []
    by_method = defaultdict(list)
    for standing in standings:
        standing.notes += why_apart(standing, standings[0].benchmarks)
        by_method[standing.method].append(standing)
    for benchmark in benchmarks:
        for method in benchmark.entries:
            rows = by_method[method]
            if not any(benchmark in row.benchmarks for row in rows):
                note = f"Its means leave out {benchmark.name}, which its group does not share."
                rows[0].notes.append(note)
    for entry in entries:
        if not entry.why_unusable:
            continue
        rows = by_method[entry.method]
        if not rows:
            rows.append(Standing(entry.method, []))
            standings += rows
        rows[0].notes.append(f"A run on {entry.row.data_set} is left out: {entry.why_unusable}.")
    return standings
