"""The common queue: who holds which items, and where they go when a worker is lost."""

from collections import deque
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from itertools import count
from time import monotonic

from dllm_bench.errors import BenchError, DecodeError
from dllm_bench.workers.work import Assignment, Items, Work

Worker = Hashable
NUMBERS = count()


@dataclass(frozen=True)
class Call:
    number: int  # of the assignment; a worker starts a new session when it changes
    work: Work
    items: Items


class Ticket:
    """An assignment in progress."""

    def __init__(self, assignment: Assignment) -> None:
        self.assignment, self.number = assignment, next(NUMBERS)
        self.waiting: deque[Items] = deque()
        self.unfinished: set[Hashable] = set()
        self.suspects: set[Hashable] = set()  # in the hands of a worker that died
        self.faults: dict[Worker, BenchError] = {}  # of the workers that cannot do this work
        self.is_over = False
        self._bundles = iter(assignment.bundles)

    def restock(self) -> None:
        """Keep one bundle in sight, and end when none is left."""
        try:
            if not self.is_over and not self.waiting and (bundle := next(self._bundles, None)):
                self.waiting.append(bundle)
                self.unfinished |= bundle.keys()
        except BenchError as error:
            self.end(error)
        if not self.unfinished:
            self.end(None)

    def deliver(self, results: Items) -> None:
        """Of two workers that hold one item, the first to reply counts."""
        fresh = {key: each for key, each in results.items() if key in self.unfinished}
        self.unfinished -= fresh.keys()
        try:
            if fresh:
                self.assignment.deliver(fresh)
        except BenchError as error:
            self.end(error)
        self.restock()

    def end(self, error: BenchError | None) -> None:
        if not self.is_over:
            self.is_over = True
            self.waiting.clear()
            self.unfinished.clear()
            self.assignment.finish(error)


@dataclass
class Hand:
    """What one worker holds."""

    ticket: Ticket
    items: Items = field(default_factory=dict)
    asked_at: float = 0.0
    is_copied: bool = False

    def draw(self) -> Items:
        """A suspect runs alone, so that a second death names the cause."""
        ticket, before = self.ticket, set(self.items)
        while ticket.waiting and len(self.items) < ticket.assignment.work.capacity:
            if self.items and ticket.suspects & {*self.items, *ticket.waiting[0]}:
                break
            self.items |= ticket.waiting.popleft()
            ticket.restock()
        return {key: item for key, item in self.items.items() if key not in before}


class Schedule:
    """A worker that finds one assignment's queue empty goes on to the next, without waiting."""

    def __init__(self, assignments: Iterable[Assignment], patience: float = float("inf")) -> None:
        self._coming, self._patience = iter(assignments), patience
        self._tickets: list[Ticket] = []
        self._hands: dict[Worker, Hand] = {}

    def has_work(self) -> bool:
        return any(not each.is_over for each in self._tickets) or self._open_next() is not None

    def next_call(self, worker: Worker) -> Call | None:
        """For a worker that is ready, and has replied to its last call."""
        hand = self._hands.pop(worker, None)
        if hand and hand.items and not hand.ticket.is_over:
            items = hand.draw()
        elif ticket := self._ticket_for(worker):
            hand = Hand(ticket)
            items = hand.draw()
        elif hand := self._copy_of_overdue(worker):
            items = dict(hand.items)
        else:
            return None
        hand.asked_at, self._hands[worker] = monotonic(), hand
        return Call(hand.ticket.number, hand.ticket.assignment.work, items)

    def replied(self, worker: Worker, results: Items) -> None:
        if hand := self._hands.get(worker):
            hand.items = {key: item for key, item in hand.items.items() if key not in results}
            hand.ticket.deliver(results)

    def failed(self, worker: Worker, error: BenchError) -> None:
        """It lives, but cannot do this work; another device may."""
        if hand := self._hands.pop(worker, None):
            hand.ticket.faults[worker] = error
            self._put_back(hand)

    def died(self, worker: Worker, cause: str) -> None:
        if not (hand := self._hands.pop(worker, None)):
            return
        ticket = hand.ticket
        if culprits := ticket.suspects & hand.items.keys():
            # A bundle is worked through in order, so the first is the one that was running.
            running = next(key for key in hand.items if key in culprits)
            ticket.deliver({running: DecodeError(f"Two workers died on this item ({cause}).")})
        ticket.suspects |= hand.items.keys()
        self._put_back(hand)

    def give_up_on_the_impossible(self, workers: Iterable[Worker], if_none: BenchError) -> None:
        """End each assignment that none of the remaining `workers` can do."""
        remaining = set(workers)
        for ticket in self._tickets:
            if remaining <= ticket.faults.keys():
                ticket.end(next(iter(ticket.faults.values()), if_none))

    def _put_back(self, hand: Hand) -> None:
        ticket = hand.ticket
        others = {key for h in self._hands.values() if h.ticket is ticket for key in h.items}
        lost = {k: item for k, item in hand.items.items() if k in ticket.unfinished - others}
        if ticket.assignment.work.capacity > 1:
            ticket.waiting.extendleft({key: item} for key, item in reversed(lost.items()))
        elif lost:
            ticket.waiting.appendleft(lost)

    def _ticket_for(self, worker: Worker) -> Ticket | None:
        self._tickets = [each for each in self._tickets if not each.is_over]
        usable = (each for each in self._tickets if each.waiting and worker not in each.faults)
        # A worker that fails at everything must not open every run ahead of the others.
        is_ahead = any(each.waiting for each in self._tickets)
        return next(usable, None) or (None if is_ahead else self._open_next())

    def _open_next(self) -> Ticket | None:
        for assignment in self._coming:
            ticket = Ticket(assignment)
            ticket.restock()
            if not ticket.is_over:
                self._tickets.append(ticket)
                return ticket
        return None

    def _copy_of_overdue(self, worker: Worker) -> Hand | None:
        for hand in self._hands.values():
            ticket, is_overdue = hand.ticket, monotonic() - hand.asked_at > self._patience
            items = {key: item for key, item in hand.items.items() if key in ticket.unfinished}
            if items and is_overdue and not hand.is_copied and worker not in ticket.faults:
                hand.is_copied = True
                return Hand(ticket, items)
        return None
