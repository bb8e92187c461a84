"""The options of a request that reach inside the model's layers, and their checks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dllm_bench.engine.arrays import Integers, Positions
from dllm_bench.engine.guards import are_within, integers, whole_number
from dllm_bench.errors import DecodeError

CheckPositions = Callable[[Positions], Integers]  # it sorts them, and refuses any that do not exist


@dataclass(frozen=True)
class Attention:
    """Which attention weights a pass is to give."""

    layers: Sequence[int] | None = None  # negative ones count from the last; None: all
    queries: Positions | None = None  # None: every position that the pass computes
    per_head: bool = False  # otherwise, their mean


@dataclass(frozen=True)
class Recompute:
    """What one layer computes again. Every other position adds what the layer last added to it."""

    positions: Positions = ()
    # These get new values, and `score(new, stored)` gives each a number. The `count` highest are
    # computed again too, or without a count, all above 0.
    among: Positions = ()
    score: Callable[[Any, Any], Any] | None = None
    count: int | None = None


def checked_attention(attention: Attention, layers: int, check: CheckPositions) -> Attention:
    """With its layers and queries spelt out. A model whose layers are closed is refused later."""
    if not isinstance(attention, Attention):
        raise DecodeError("`attention` must be an Attention(layers=..., queries=...)")
    indices = np.arange(layers)
    if attention.layers is not None and layers:
        chosen = integers(attention.layers, "layers")
        if not len(chosen) or not are_within(chosen, -layers, layers):
            raise DecodeError(f"it must name some of the model's {layers} layers")
        indices = indices[chosen]
    queries = attention.queries
    if queries is not None:
        queries = check(queries)
        if not len(queries):
            raise DecodeError("it asked for the attention of no query")
    return Attention(indices.tolist(), queries, attention.per_head)


def by_layer(
    rule: Callable[[int], Recompute | None], layers: int, check: CheckPositions
) -> list[Recompute | None]:
    if not callable(rule):
        raise DecodeError("`recompute` must be a function from a layer's index to a Recompute")
    choices = [rule(layer) for layer in range(layers)]
    return [None if choice is None else checked_recompute(choice, check) for choice in choices]


def checked_recompute(choice: Recompute, check: CheckPositions) -> Recompute:
    if not isinstance(choice, Recompute):
        raise DecodeError("its `recompute` must return a Recompute, or None for a whole layer")
    positions = check(choice.positions)
    among = check(choice.among)
    if len(among) and not callable(choice.score):
        raise DecodeError("its Recompute needs a `score` to choose `among` positions")
    if np.isin(among, positions).any():
        raise DecodeError("its Recompute has a position in both `positions` and `among`")
    if choice.count is not None and whole_number(choice.count, "a Recompute's count") < 0:
        raise DecodeError("its Recompute has a negative count")
    return replace(choice, positions=positions, among=among)
