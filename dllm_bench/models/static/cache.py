"""The preallocated keys and values of all sequences in flight, at fixed addresses."""

from dataclasses import dataclass
from itertools import count
from weakref import WeakValueDictionary

import torch
from torch import Tensor


@dataclass(eq=False)
class Slot:
    """One sequence's place in the cache. It is free again once nothing refers to it."""

    index: int
    length: int
    is_new: bool = True


class Slots:
    def __init__(self) -> None:
        self._taken: WeakValueDictionary[int, Slot] = WeakValueDictionary()

    def take(self, length: int) -> Slot:
        """The lowest free slot, since attention reads the leading slots where they lie."""
        index = next(index for index in count() if index not in self._taken)
        slot = self._taken[index] = Slot(index, length)
        return slot


class Cache:
    """Each layer has a tensor of (slots, columns, key heads then value heads, head width)."""

    def __init__(self, layers: int, kv_heads: int, head_width: int, like: Tensor) -> None:
        self._empty = like.new_zeros(0, 0, 2 * kv_heads, head_width)
        self.layers = [self._empty] * layers

    @property
    def slots(self) -> int:
        return self.layers[0].shape[0]

    @property
    def slot_length(self) -> int:
        """The last column is spare: padding writes there, and nothing reads it."""
        return self.layers[0].shape[1]

    def holds(self, slots: int, keys: int) -> bool:
        return slots <= self.slots and keys < self.slot_length

    def grow(self, slots: int, keys: int) -> None:
        """A layer at a time, so that the cache is never held twice."""
        old_slots = self.slots
        old_length = self.slot_length
        size = max(old_slots, slots), max(old_length, keys + 1)
        for index in range(len(self.layers)):
            larger = self._empty.new_zeros(*size, *self._empty.shape[2:])
            larger[:old_slots, : max(0, old_length - 1)] = self.layers[index][:, :-1]
            self.layers[index] = larger

    def views(self, slot: Slot) -> list[Tensor]:
        """The slot as a cache of the plain path. The views hold until the cache grows."""
        halves = [
            layer[slot.index, : slot.length].unflatten(1, (2, 1, -1)) for layer in self.layers
        ]
        return [each.movedim(0, 3) for each in halves]

    def erase(self, slot: Slot) -> None:
        """A hidden key still has a weight of 0, which would not cancel an earlier item's NaN."""
        torch._foreach_zero_([layer[slot.index] for layer in self.layers])

    def free(self) -> None:
        self.layers = [self._empty] * len(self.layers)
