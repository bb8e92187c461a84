"""OBA's fitted alpha, and the counts of a uniform-state model's blocks."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.polynomial.polynomial import polyval

from dllm_bench.metrics.counts import Counts
from dllm_bench.metrics.intervals import Values
from dllm_bench.metrics.run_data import RunData
from dllm_bench.store.jsonl import Line

BISECTIONS = 50


def blocks(sample: Line) -> int:
    return len(sample["blocks"])


def blocks_reached(sample: Line) -> list[int]:
    """A 1 for each block of the answer. Summed over answers, entry k counts those with block k."""
    return [1] * blocks(sample)


def denoising_passes(sample: Line) -> int:
    return sum(sample["passes_by_width"].values())


def passes_with_live_blocks(width: int) -> Callable[[Line], int]:
    return lambda sample: sample["passes_by_width"].get(str(width), 0)


@cache
def in_blocks(field: str, promoted: bool) -> Callable[[Line], int]:
    """The sum of a field over an answer's promoted blocks, or over its fresh ones."""

    def count(sample: Line) -> int:
        chosen = (block for block in sample["blocks"] if bool(block["warm_up_passes"]) == promoted)
        return sum(block[field] for block in chosen)

    return count


def solve_alpha(reached: Values, passes: Values) -> Values:
    """The alpha in (-1, 1) that explains each row's passes; NaN unless exactly one does.

    Block k takes n(k) passes, where n(1) = 1 and n(k+1) = 1 - alpha * n(k). So `passes` is in
    units of the baseline's passes for one block. `reached[:, k]` counts the answers with a block k.
    """
    # The passes of all blocks are a polynomial in -alpha, and fall as alpha rises.
    coefficients = reached[:, ::-1].cumsum(axis=1)[:, ::-1].T

    def excess(alpha: Values) -> Values:
        return polyval(-alpha, coefficients, tensor=False) - passes

    low = np.full(len(passes), -1.0)
    high = np.full(len(passes), 1.0)
    has_root = (excess(high) < 0) & (excess(low) > 0)
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        root_is_higher = excess(middle) > 0
        low = np.where(root_is_higher, middle, low)
        high = np.where(root_is_higher, high, middle)
    return np.where(has_root, (low + high) / 2, np.nan)


def fitted_alpha(run: Counts, baseline: Counts) -> Values:
    passes_per_block = baseline["passes"] / baseline[blocks_reached].sum(axis=1)
    return solve_alpha(run[blocks_reached], run["passes"] / passes_per_block)


def can_fit_alpha(run: RunData, baseline: RunData) -> bool:
    """Whether the run overlaps blocks that the baseline decodes one by one, at the same size."""

    def overlaps(side: RunData) -> bool:
        return "promote" in side.manifest["identity"]["decoder_options"]

    def block_sizes(side: RunData) -> set[float]:
        return {sample["committed_tokens"] / blocks(sample) for sample in side.samples.values()}

    return overlaps(run) and not overlaps(baseline) and block_sizes(run) == block_sizes(baseline)
