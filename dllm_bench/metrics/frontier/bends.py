"""The order of a curve's settings, and where a further one would tell most."""

import math
from itertools import combinations
from typing import Any

import numpy as np

from dllm_bench.metrics.intervals import Values

GEOMETRIC_FROM = 3  # the ratio of two values from which a knob is taken to span decades
MIN_GAP = 0.05  # in log TPF; two settings that are closer need none between them
MIN_BEND = 0.25  # points of accuracy times log TPF
FLAT_PACE = 1.25  # commits per pass that differ by less than this factor do not order a curve
MIN_USEFUL_SHARE = 2 / 3  # of the accuracy to be matched; the curve's tail below it is left alone


def changes_cost_of_a_pass(commits_per_pass: Values, flops_per_pass: Values) -> bool:
    """Whether the knob makes passes cheaper and not fewer, as a cache's does."""
    in_commits = commits_per_pass.max() / commits_per_pass.min()
    in_flops = flops_per_pass.max() / flops_per_pass.min()
    return in_commits < FLAT_PACE and in_flops > (1 + MIN_GAP) * in_commits


def slow_to_fast(values: list[float | None], passes: list[float]) -> list[int]:
    """The settings' order along their curve. `values` holds the knob's, where it is a number.

    The knob's own order is kept if the passes fall along it, because on a plateau the passes
    differ only by chance. TPF would mislead, since empty answers bring it to 0. For a knob that
    changes the cost of a pass, `passes` holds the FLOPs of a pass instead.
    """
    by_passes = sorted(range(len(passes)), key=lambda index: -passes[index])
    numbered = sorted((value, index) for index, value in enumerate(values) if value is not None)
    order = [index for _, index in numbered]
    if order and passes[order[0]] < passes[order[-1]]:
        order.reverse()
    pairs = combinations(order, 2)
    if any(passes[later] > (1 + MIN_GAP) * passes[earlier] for earlier, later in pairs):
        return by_passes
    # A setting whose knob is no number goes where its passes put it.
    for unnumbered in by_passes:
        if values[unnumbered] is None:
            slower = sum(passes[index] >= passes[unnumbered] for index in order)
            order.insert(slower, unnumbered)
    return order


def gaps_to_fill(tpf: Values, accuracy: Values, least_accuracy: float) -> list[int]:
    """The gaps that are worth a setting, best first. Gap i lies between settings i and i + 1.

    The settings are in the knob's order. A gap in which the accuracy crosses `least_accuracy`
    comes first. The others are ranked by the triangles that their ends make with their neighbours.
    """
    across = np.diff(np.log(np.maximum(tpf, 1e-3)))
    up = np.diff(accuracy)
    triangles = np.abs(across[:-1] * up[1:] - across[1:] * up[:-1]) / 2
    width = np.abs(across)
    # A triangle is shared between its two gaps by their widths.
    per_width = np.pad(triangles / np.maximum(width[:-1] + width[1:], 1e-9), 1)[: len(tpf)]
    bend = width * (per_width[:-1] + per_width[1:])
    crosses = np.diff(accuracy >= least_accuracy - 1e-9)
    is_useful = (width > MIN_GAP) & (crosses | (bend > MIN_BEND))
    is_useful &= np.maximum(accuracy[:-1], accuracy[1:]) >= MIN_USEFUL_SHARE * least_accuracy
    gaps = np.flatnonzero(is_useful).tolist()
    return sorted(gaps, key=lambda gap: (not crosses[gap], -bend[gap]))


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def value_between(low: float, high: float) -> float | None:
    """A round value near the middle, or None if there is none. Two integers give an integer."""
    is_geometric = low > 0 and high >= GEOMETRIC_FROM * low
    middle = math.sqrt(low * high) if is_geometric else (low + high) / 2
    if isinstance(low, int) and isinstance(high, int):
        middle = round(middle)
    else:
        gap = min(middle - low, high - middle)
        middle = round(middle, -math.floor(math.log10(gap / 2))) if gap > 0 else low
    return middle if low < middle < high else None
