"""How often a position's top token changes from one pass to the next."""

import numpy as np

from dllm_bench.engine.results import UNSEEN, Trace

MID_STAGE = (0.25, 0.75)


def mid_stage_flips(trace: Trace, length: int) -> tuple[int, int]:
    """Flips and pairs among the first `length` positions; a pair counts at its later pass."""
    top, commit_pass = trace.top_token[:, :length], trace.commit_pass[:length]
    later_passes = np.arange(1, len(top))[:, None]
    committed = ((commit_pass != UNSEEN) & (commit_pass < later_passes)).sum(axis=1)
    mid_stage = (MID_STAGE[0] * length <= committed) & (committed <= MID_STAGE[1] * length)
    pairs = (top[:-1] != UNSEEN) & (top[1:] != UNSEEN) & mid_stage[:, None]
    return int((pairs & (top[:-1] != top[1:])).sum()), int(pairs.sum())


def flip_counts(trace: Trace, answer_tokens: int) -> dict[str, int | bool]:
    flips, pairs = mid_stage_flips(trace, answer_tokens)
    canvas_flips, canvas_pairs = mid_stage_flips(trace, len(trace.commit_pass))
    passes = np.arange(len(trace.top_token))[:, None]
    is_open = (trace.commit_pass == UNSEEN) | (trace.commit_pass >= passes)
    return {
        "flips": flips,
        "pairs": pairs,
        "canvas_flips": canvas_flips,
        "canvas_pairs": canvas_pairs,
        "block_only": bool((is_open & (trace.top_token == UNSEEN)).any()),
    }
