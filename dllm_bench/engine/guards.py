"""What keeps a decoder from corrupting a canvas, on every kind of model."""

import math
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from dllm_bench.engine.arrays import Integers
from dllm_bench.errors import DecodeError

Array = TypeVar("Array", bound=np.ndarray)
MAX_RECORDED_NAMES = 64  # each becomes a column of the tables


def read_only(array: Array) -> Array:
    array.setflags(write=False)
    return array


def integers(values: ArrayLike, what: str) -> Integers:
    """Whole floats count too, since numpy makes those when it joins an empty list to others."""
    array = np.asarray(values)
    if array.ndim == 1 and array.dtype == np.int64:
        return array
    if array.dtype.kind not in "iu" and (array.dtype.kind != "f" or (array % 1).any()):
        raise DecodeError(f"it gave {what} that are not a list of whole numbers")
    return array.astype(np.int64).ravel()


def are_within(values: Integers, start: int, stop: int) -> bool:
    """On a pass's few numbers, Python is faster than numpy."""
    numbers = values.tolist()
    return not numbers or (min(numbers) >= start and max(numbers) < stop)


def checked_tokens(values: ArrayLike, count: int, vocabulary: int, verb: str = "wrote") -> Integers:
    """A token for each of `count` positions. A single token stands for all of them."""
    tokens = integers(values, "tokens")
    if len(tokens) not in (1, count):
        raise DecodeError(f"it gave {len(tokens)} tokens for {count} positions")
    if not are_within(tokens, 0, vocabulary):
        raise DecodeError(f"it {verb} a token outside the vocabulary")
    return tokens if len(tokens) == count else tokens.repeat(count)


def whole_number(value: object, what: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise DecodeError(f"it gave {value!r} as {what}, which must be a whole number")
    return int(value)


class Guarded:
    """Once they are set, the attributes in `engine_attributes` change only through `_update`."""

    engine_attributes: ClassVar[frozenset[str]]

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.engine_attributes and name in vars(self):
            raise DecodeError(f"it set canvas.{name}, which only the engine may change")
        object.__setattr__(self, name, value)

    def _update(self, **values: int) -> None:
        vars(self).update(values)


class BaseCanvas(Guarded):
    """What every kind of canvas has."""

    max_length: int

    @cached_property
    def recorded(self) -> dict[str, float]:
        return {}

    def record(self, name: str, value: float) -> None:
        """Keep a number of the decoder's own for this item. The last value of a name counts."""
        if not (isinstance(name, str) and name.strip() and name.isprintable()):
            raise DecodeError(f"it recorded a value under {name!r}, which must be a line of text")
        if not (isinstance(value, Real | np.bool_) and math.isfinite(value)):
            raise DecodeError(f"it recorded {name}={value!r}, which must be one finite number")
        self.recorded[name] = float(value)
        if len(self.recorded) > MAX_RECORDED_NAMES:
            raise DecodeError(f"it recorded more than {MAX_RECORDED_NAMES} names")
