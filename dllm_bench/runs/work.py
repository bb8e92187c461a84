"""What a pool of workers is asked to do."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from dllm_bench.errors import BenchError
from dllm_bench.models.loading import ModelLoader

Items = dict[Hashable, Any]  # inputs by key; or results, where a BenchError marks a failed item
Loaders = tuple[ModelLoader, ...]  # the models of some work: one, or two that take turns
Result = TypeVar("Result")


class Session(Protocol):
    def step(self, items: Items) -> Items:
        """Add `items`, and work until at least one unfinished item has ended."""


class Work(Protocol):
    """Sent to each worker, so it must pickle."""

    @property
    def capacity(self) -> int:
        """A worker draws more while it holds fewer items than this."""

    @property
    def start(self) -> Callable[..., Session]:
        """It is called with each model that the work runs on."""


@dataclass(frozen=True)
class Assignment:
    """The callbacks run in the calling process, which alone writes to disk."""

    work: Work
    bundles: Iterable[Items]  # drawn lazily; a bundle's items go to one worker
    deliver: Callable[[Items], None]  # gets each item's result once
    finish: Callable[[BenchError | None], None]
    keeps_idle_models: bool = False  # if not, the work gets all of a worker's memory


Lanes = Mapping[Loaders, Iterable[Assignment]]  # the assignments, by the models that they run on


class Pool(Protocol):
    is_remote: bool  # whether this process is free while the model runs

    def run(self, loader: ModelLoader, assignments: Iterable[Assignment]) -> None:
        """Returns once `finish` has been called for each."""

    def start(self, job: Callable[[], Result]) -> Future[Result]:
        """Give `job` to one worker. `run` goes on with the others until it has ended."""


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
