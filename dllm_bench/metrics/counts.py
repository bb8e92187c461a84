"""The counts that measures are made of, as arrays with a value for each item."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dllm_bench.metrics.intervals import Values
from dllm_bench.store.jsonl import Line

# A field of a stored line, or a function of the line. A function may return a list of numbers.
Count = str | Callable[[Line], Any]
# The first axis of each array is the item. Once they are summed, it is the sample of items.
Counts = Mapping[Any, Values]
ANSWERS = "answers"  # the count that is 1 for every answer


class MissingCount(Exception):
    """The stored lines lack a field that a measure needs."""


@dataclass(frozen=True)
class Largest:
    """A count whose total over some lines is the largest of their values, and not their sum."""

    field: str

    def __call__(self, line: Line) -> float:
        return line[self.field]


def count_of(line: Line, count: Count) -> Any:
    if count == ANSWERS:
        return 1
    try:
        return line[count] if isinstance(count, str) else count(line)
    except KeyError as error:
        raise MissingCount(error.args[0]) from None


def as_array(values: list[Any]) -> Values:
    """Lists of unequal lengths are padded with zeros."""
    if not isinstance(values[0], list):
        return np.array(values, dtype=np.float64)
    array = np.zeros((len(values), max([1, *map(len, values)])))
    for row, numbers in zip(array, values, strict=True):
        row[: len(numbers)] = numbers
    return array


class ItemCounts(dict[Count, Values]):
    """Reads each count from the lines when it is first used. An item's seeds are added up."""

    def __init__(self, lines: Sequence[Line]) -> None:
        self._lines = lines
        self._items, self._item_of_line = np.unique(
            [line["id"] for line in lines], return_inverse=True
        )

    def __missing__(self, count: Count) -> Values:
        by_line = as_array([count_of(line, count) for line in self._lines])
        by_item = np.zeros((len(self._items), *by_line.shape[1:]))
        combine = np.maximum if isinstance(count, Largest) else np.add
        combine.at(by_item, self._item_of_line, by_line)
        self[count] = by_item
        return by_item


def largest_without_each(by_item: Values) -> Values:
    """The largest value, and then the largest without each item in turn."""
    top = by_item.argmax()
    totals = np.full(1 + len(by_item), by_item[top])
    totals[1 + top] = np.delete(by_item, top).max(initial=0)
    return totals


class LeaveOneOut(dict[Count, Values]):
    """Row 0 of each count is its sum over all items, and row i is its sum without item i."""

    def __init__(self, counts: Counts) -> None:
        self._counts = counts

    def __missing__(self, count: Count) -> Values:
        by_item = self._counts[count]
        if isinstance(count, Largest):
            self[count] = largest_without_each(by_item)
        else:
            left_out = np.concatenate([np.zeros_like(by_item[:1]), by_item])
            self[count] = by_item.sum(axis=0) - left_out
        return self[count]
