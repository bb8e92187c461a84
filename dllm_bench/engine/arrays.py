"""The numpy arrays that decoders work with."""

from collections.abc import Sequence, Sized
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]
Positions = range | Sequence[int] | Integers
NOTHING: Integers = np.zeros(0, dtype=np.int64)


def answer_length(tokens: Integers, end_ids: tuple[int, ...]) -> int:
    """The number of tokens before the first end token."""
    ends = np.flatnonzero((tokens[:, None] == end_ids).any(axis=1))
    return int(ends[0]) if len(ends) else len(tokens)


def split_like(joined: np.ndarray, parts: Sequence[Sized]) -> list[np.ndarray]:
    """Cuts `joined` into pieces as long as `parts`."""
    bounds = accumulate(map(len, parts), initial=0)
    return [joined[start:stop] for start, stop in pairwise(bounds)]
