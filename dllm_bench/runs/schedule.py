"""The shared queue: which worker holds which items, and where they go if it is lost."""

from collections import Counter, deque
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from itertools import count
from time import monotonic

from dllm_bench.errors import BenchError, DecodeError
from dllm_bench.runs.work import Assignment, Items, Lanes, Loaders, Work

Worker = Hashable
NUMBERS = count()


@dataclass(frozen=True)
class Call:
    number: int  # of the assignment; a worker starts a new session when it changes
    work: Work
    items: Items
    keeps_idle_models: bool


class WorkQueue:
    """An assignment in progress."""

    def __init__(self, assignment: Assignment, lane: Loaders) -> None:
        self.assignment = assignment
        self.lane = lane
        self.number = next(NUMBERS)
        self.waiting: deque[Items] = deque()
        self.unfinished: set[Hashable] = set()
        self.suspects: set[Hashable] = set()  # the items that a worker held when it died
        self.faults: dict[Worker, BenchError] = {}  # of the workers that cannot do this work
        self.is_over = False
        self._bundles = iter(assignment.bundles)

    def refill(self) -> None:
        """Keep one bundle waiting, and end the assignment when no item is left."""
        needs_bundle = not self.is_over and not self.waiting
        try:
            bundle = next(self._bundles, None) if needs_bundle else None
        except BenchError as error:
            self.end(error)
            return
        if bundle:
            self.waiting.append(bundle)
            self.unfinished |= bundle.keys()
        if not self.unfinished:
            self.end(None)

    def deliver(self, results: Items) -> None:
        """Of two workers that hold one item, the first to reply counts."""
        fresh = {key: result for key, result in results.items() if key in self.unfinished}
        self.unfinished -= fresh.keys()
        try:
            if fresh:
                self.assignment.deliver(fresh)
        except BenchError as error:
            self.end(error)
        self.refill()

    def end(self, error: BenchError | None) -> None:
        if not self.is_over:
            self.is_over = True
            self.waiting.clear()
            self.unfinished.clear()
            self.assignment.finish(error)


@dataclass
class HeldItems:
    """The items that one worker has taken from a queue."""

    queue: WorkQueue
    items: Items = field(default_factory=dict)
    asked_at: float = 0.0
    is_copied: bool = False

    def draw(self) -> Items:
        """Take more items. A suspect runs alone, so that a second death shows which item kills."""
        queue = self.queue
        before = set(self.items)
        while queue.waiting and len(self.items) < queue.assignment.work.capacity:
            if self.items and queue.suspects & {*self.items, *queue.waiting[0]}:
                break
            self.items |= queue.waiting.popleft()
            queue.refill()
        return {key: item for key, item in self.items.items() if key not in before}


class Schedule:
    """A worker that finds one assignment's queue empty goes on to the next, without waiting.

    It stays with the models that it has loaded for as long as they have work. Then it joins the
    lane that has the fewest workers.
    """

    def __init__(
        self,
        lanes: Lanes,
        patience: float = float("inf"),
        last_lanes: dict[Worker, Loaders] | None = None,
    ) -> None:
        """`last_lanes` says where each worker last worked, and is kept up to date."""
        self._coming = {lane: iter(assignments) for lane, assignments in lanes.items()}
        self._last_lanes = {} if last_lanes is None else last_lanes
        self._patience = patience
        self._queues: list[WorkQueue] = []
        self._held: dict[Worker, HeldItems] = {}

    def has_work(self) -> bool:
        if any(not queue.is_over for queue in self._queues):
            return True
        return any(map(self._open_next, self._coming))

    def lane_of(self, worker: Worker) -> Loaders:
        """The models of the worker's last call."""
        return self._last_lanes[worker]

    def next_call(self, worker: Worker) -> Call | None:
        """The next call for a worker that has replied to its last one."""
        held = self._held.pop(worker, None)
        if held and held.items and not held.queue.is_over:
            return self._hand_over(worker, held, held.draw())
        queue = self._queue_for(worker)
        if queue:
            held = HeldItems(queue)
            return self._hand_over(worker, held, held.draw())
        held = self._copy_of_overdue(worker)
        return self._hand_over(worker, held, dict(held.items)) if held else None

    def _hand_over(self, worker: Worker, held: HeldItems, items: Items) -> Call:
        held.asked_at = monotonic()
        self._held[worker] = held
        self._last_lanes[worker] = held.queue.lane
        assignment = held.queue.assignment
        return Call(held.queue.number, assignment.work, items, assignment.keeps_idle_models)

    def replied(self, worker: Worker, results: Items) -> None:
        held = self._held.get(worker)
        if held:
            held.items = {key: item for key, item in held.items.items() if key not in results}
            held.queue.deliver(results)

    def failed(self, worker: Worker, error: BenchError) -> None:
        """The worker is alive but cannot do this work. Another worker may be able to."""
        held = self._held.pop(worker, None)
        if held:
            held.queue.faults[worker] = error
            self._put_back(held)

    def abandon(self, worker: Worker, error: BenchError) -> None:
        """End the worker's assignment, which no worker can do."""
        self._held.pop(worker).queue.end(error)

    def died(self, worker: Worker, cause: str) -> None:
        held = self._held.pop(worker, None)
        if not held:
            return
        queue = held.queue
        culprits = queue.suspects & held.items.keys()
        if culprits:
            # A bundle is worked through in order, so the first is the one that was running.
            running = next(key for key in held.items if key in culprits)
            queue.deliver({running: DecodeError(f"Two workers died on this item ({cause}).")})
        queue.suspects |= held.items.keys()
        self._put_back(held)

    def fail_unassignable(self, workers: Iterable[Worker], if_none: BenchError) -> None:
        """End each assignment that none of the remaining `workers` can do."""
        remaining = set(workers)
        for queue in self._queues:
            if remaining <= queue.faults.keys():
                queue.end(next(iter(queue.faults.values()), if_none))

    def _put_back(self, held: HeldItems) -> None:
        queue = held.queue
        others = {
            key for other in self._held.values() if other.queue is queue for key in other.items
        }
        lost = {k: item for k, item in held.items.items() if k in queue.unfinished - others}
        if queue.assignment.work.capacity > 1:
            queue.waiting.extendleft({key: item} for key, item in reversed(lost.items()))
        elif lost:
            queue.waiting.appendleft(lost)

    def _queue_for(self, worker: Worker) -> WorkQueue | None:
        self._queues = [queue for queue in self._queues if not queue.is_over]
        loaded = set(self._last_lanes.get(worker, ()))
        workers = Counter(held.queue.lane for held in self._held.values())
        for lane in sorted(self._coming, key=lambda lane: (len(set(lane) - loaded), workers[lane])):
            waiting = [queue for queue in self._queues if queue.waiting and queue.lane == lane]
            usable = (queue for queue in waiting if worker not in queue.faults)
            # A worker that fails at everything must not open every run ahead of the others.
            queue = next(usable, None) if waiting else self._open_next(lane)
            if queue:
                return queue
        return None

    def _open_next(self, lane: Loaders) -> WorkQueue | None:
        for assignment in self._coming[lane]:
            queue = WorkQueue(assignment, lane)
            queue.refill()
            if not queue.is_over:
                self._queues.append(queue)
                return queue
        return None

    def _copy_of_overdue(self, worker: Worker) -> HeldItems | None:
        for held in self._held.values():
            queue = held.queue
            is_overdue = monotonic() - held.asked_at > self._patience
            items = {key: item for key, item in held.items.items() if key in queue.unfinished}
            if items and is_overdue and not held.is_copied and worker not in queue.faults:
                held.is_copied = True
                return HeldItems(queue, items)
        return None
