"""The counts behind flip rate, acceptance delay and the curves, from one item's trace."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dllm_bench.engine.results import UNSEEN, Trace

MID_STAGE = (0.25, 0.75)
STAGES = 10  # of completion, for the curves


def open_at_start(trace: Trace) -> NDArray[np.bool_]:
    """By pass and position."""
    if trace.canvas is not None:
        return np.concatenate([np.ones_like(trace.canvas[:1], bool), trace.canvas[:-1] == UNSEEN])
    passes = np.arange(len(trace.top_token))[:, None]
    return (trace.commit_pass == UNSEEN) | (trace.commit_pass >= passes)


def completion(trace: Trace, length: int) -> NDArray[np.float64]:
    """The share of the first `length` positions that is committed as each pass starts."""
    return (~open_at_start(trace)[:, :length]).sum(axis=1) / max(1, length)


def flips_by_pass(trace: Trace, length: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Flips, and positions seen open in two passes in a row; a pair counts at its later pass."""
    top = trace.top_token[:, :length]
    before = np.concatenate([np.full_like(top[:1], UNSEEN), top[:-1]])
    pairs = (before != UNSEEN) & (top != UNSEEN)
    return (pairs & (before != top)).sum(axis=1), pairs.sum(axis=1)


def mid_stage_flips(trace: Trace, length: int) -> tuple[int, int]:
    done = completion(trace, length)
    flips, pairs = flips_by_pass(trace, length)
    mid_stage = (MID_STAGE[0] <= done) & (done <= MID_STAGE[1])
    return int(flips[mid_stage].sum()), int(pairs[mid_stage].sum())


def acceptance_delays(trace: Trace, answer: list[int]) -> NDArray[np.int64]:
    """Passes from a position's first holding its final token to its commit.

    A sampled token that never was the top one has a delay of 0.
    """
    holds = trace.top_token[:, : len(answer)] == np.array(answer, dtype=np.int64)
    commit_pass = trace.commit_pass[: len(answer)].astype(np.int64)
    first_held = (holds.cumsum(axis=0) == 0).sum(axis=0)  # unlike argmax, it allows for no pass
    return np.where(holds.any(axis=0), commit_pass - first_held, 0)


def trace_counts(trace: Trace, answer: list[int]) -> dict[str, Any]:
    length = len(answer)
    passes = len(trace.top_token)
    flips, pairs = mid_stage_flips(trace, length)
    canvas_flips, canvas_pairs = mid_stage_flips(trace, len(trace.commit_pass))
    done = completion(trace, length)
    entropy = trace.entropy[:, :length]
    flips_in_pass, pairs_in_pass = flips_by_pass(trace, length)
    by_pass = {
        "flips": flips_in_pass,
        "pairs": pairs_in_pass,
        "passes": np.ones(passes),
        "committed": np.bincount(trace.commit_pass[:length], minlength=passes),
        "entropy": np.nansum(entropy, axis=1),
        "seen": np.isfinite(entropy).sum(axis=1),
    }
    # Passes after the answer's last change only fill in padding.
    is_working = np.arange(passes) <= trace.commit_pass[:length].max(initial=UNSEEN)
    stage = np.minimum((done * STAGES + 1e-9).astype(int), STAGES - 1)
    return {
        "flips": flips,
        "pairs": pairs,
        "canvas_flips": canvas_flips,
        "canvas_pairs": canvas_pairs,
        "block_only": bool((open_at_start(trace) & (trace.top_token == UNSEEN)).any()),
        "delays": np.bincount(acceptance_delays(trace, answer)).tolist(),
        "by_stage": {
            name: np.bincount(stage[is_working], values[is_working], STAGES).tolist()
            for name, values in by_pass.items()
        },
    }
