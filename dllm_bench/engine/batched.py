"""Lets a decoder call a function once for all items of a pass, not once for each."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

Result = TypeVar("Result")


class Call(NamedTuple):
    """One item's share of a batched call, which its decoder yields between two passes."""

    function: Callable[[list[Any]], list[Any]]
    arguments: tuple[Any, ...]
    flops: int = 0


@dataclass(frozen=True)
class Batched(Generic[Result]):
    """`function` gets a list with a tuple of arguments for each item, and returns their results."""

    function: Callable[[list[Any]], list[Result]]
    flops: Callable[..., int] | None = None  # from one item's arguments; it is added to its FLOPs

    def __call__(self, *arguments: Any) -> Result:
        """The result for one item alone."""
        return self.function([arguments])[0]

    def in_batch(self, *arguments: Any) -> Generator[Any, Any, Result]:
        """The same result, from one call with the pass's other items. Use it with `yield from`."""
        flops = self.flops(*arguments) if self.flops else 0
        return (yield Call(self.function, arguments, flops))
