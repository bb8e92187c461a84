"""Stand-ins for the workers and the routers' training, which count items and time."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from dllm_bench.metrics.claims.layout import DECODES_AN_ITEM, ItemKind
from dllm_bench.runs.scheduler import Need, Run, Work

LEAST_TRAINING_SECONDS = 120.0  # for the fewest examples that give routers


class EstimatedWork(Work):
    """Counts the items that each run would have, and the time that they would take."""

    def __init__(self, seconds: dict[Run, float], hours: float, gpus: int) -> None:
        self.gpu_seconds = 0.0
        self.rounds = 0
        self.decodes: Counter[Run] = Counter()
        self._items: Counter[tuple[Run, ItemKind]] = Counter()
        self._seconds = seconds
        self._budget = 3600 * hours
        self._gpus = gpus
        self._turns: defaultdict[Run, dict[frozenset[Run], int]] = defaultdict(dict)

    @property
    def workers(self) -> int:
        return self._gpus

    @property
    def has_made_progress(self) -> bool:
        return self.rounds > 0

    @property
    def seconds_left(self) -> float:
        return max(0.0, self._budget - self.gpu_seconds / self._gpus)

    def stored(self, runs: frozenset[Run], kind: ItemKind) -> int:
        """Timed items count only if all these runs took turns on them."""
        if kind is not ItemKind.TIMED:
            return min(self._items[run, kind] for run in runs)
        turns = self._turns[next(iter(runs))]
        return max((items for timed, items in turns.items() if runs <= timed), default=0)

    def missing(self, need: Need) -> dict[Run, int]:
        stored = self.stored(need.runs, need.kind)
        return dict.fromkeys(need.runs, need.items - stored) if stored < need.items else {}

    def seconds_an_item(self, run: Run) -> float:
        return self._seconds[run] / self._gpus

    def decode(self, needs: list[Need], purpose: str, is_optional: bool = True) -> None:
        """An item that lacks a turn is paid for again, as on a real machine."""
        self.rounds += 1
        places: defaultdict[tuple[Run, ItemKind], set[int]] = defaultdict(set)
        for need in needs:
            for run in need.runs:
                places[run, need.kind].update(range(self.stored(need.runs, need.kind), need.items))
        for (run, kind), decoded in places.items():
            decodes = len(decoded) * DECODES_AN_ITEM[kind]
            self.decodes[run] += decodes
            self.gpu_seconds += decodes * self._seconds[run]
        for need in needs:
            self.store(need)

    def store(self, need: Need) -> None:
        for run in need.runs:
            self._items[run, need.kind] = max(need.items, self._items[run, need.kind])
            if need.kind is ItemKind.TIMED:
                turns = self._turns[run]
                turns[need.runs] = max(need.items, turns.get(need.runs, 0))

    def forget(self, runs: set[Run]) -> None:
        """New routers make new runs, which have no items."""
        for run in runs:
            self._turns.pop(run, None)
            for kind in ItemKind:
                self._items[run, kind] = 0
        for run, turns in self._turns.items():
            remaining: dict[frozenset[Run], int] = {}
            for timed, items in turns.items():
                remaining[timed - runs] = max(items, remaining.get(timed - runs, 0))
            self._turns[run] = remaining


@dataclass
class EstimatedRouters:
    work: EstimatedWork
    recipe_seconds: float  # on one GPU
    on_fitted: Callable[[], None]
    share: float = 0.0
    fitted_share: float = 0.0
    is_fitting: bool = False

    def seconds_needed(self) -> float:
        return (1 - self.share) * self.recipe_seconds / self.work.workers

    def advance(self, seconds: float, fit: bool) -> None:
        gpu_seconds = max(LEAST_TRAINING_SECONDS, seconds * self.work.workers)
        share = min(1.0, self.share + gpu_seconds / self.recipe_seconds)
        self.work.gpu_seconds += (share - self.share) * self.recipe_seconds
        self.share = share

    def collect(self) -> None:
        self.fitted_share = self.share
        self.on_fitted()
