"""What a pool of workers is asked to do."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol

from dllm_bench.errors import BenchError
from dllm_bench.models.loading import ModelLoader
from dllm_bench.models.model import Model

Items = dict[Hashable, Any]  # inputs by key; or results, where a BenchError marks a failed item


class Session(Protocol):
    def step(self, items: Items) -> Items:
        """Add `items`, and work until at least one unfinished item has ended."""


class Work(Protocol):
    """Sent to each worker, so it must pickle."""

    @property
    def capacity(self) -> int:
        """A worker draws more while it holds fewer items than this."""

    def start(self, model: Model) -> Session: ...


@dataclass(frozen=True)
class Assignment:
    """The callbacks run in the calling process, which alone writes to disk."""

    work: Work
    bundles: Iterable[Items]  # drawn lazily; a bundle's items go to one worker
    deliver: Callable[[Items], None]  # gets each item's result once
    finish: Callable[[BenchError | None], None]


class Pool(Protocol):
    is_remote: bool  # whether this process is free while the model runs

    def run(self, loader: ModelLoader, assignments: Iterable[Assignment]) -> None:
        """Returns once `finish` has been called for each."""


@dataclass(frozen=True)
class StatelessSession:
    """A session for items that share nothing."""

    do: Callable[[Any], Any]

    def step(self, items: Items) -> Items:
        return {key: self.do(item) for key, item in items.items()}


def raise_if(outcome: object) -> None:
    """As `finish`, for an assignment whose failure ends the command."""
    if isinstance(outcome, BenchError):
        raise outcome
