"""The stored lines that every view measures. Only this module decides which items count."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from typing import Any, NamedTuple

from dllm_bench.store.folder import ERRORS, ITEMS, TRACES, VERDICTS, RunFolder
from dllm_bench.store.jsonl import Line
from dllm_bench.store.migration import with_ended

Turns = dict[str | None, Line]  # one answer's timings by their `timing_id`, oldest first


class Setup(NamedTuple):
    """What a timing was taken with. Timings of two setups are never added up or divided."""

    device: str  # with the path of its static pass
    release: str
    batch_size: int


def commonest(setups: Iterable[Setup]) -> Setup | None:
    """Of two that are equally common, the one that comes last."""
    counts = Counter(reversed(list(setups)))
    return counts.most_common(1)[0][0] if counts else None


@dataclass(frozen=True)
class RunData:
    """The unbroken start of a run's seeded order of items, or of several seeds pooled.

    Short answers finish first in a batch, so the answers after a missing one are no fair sample.
    An answer's key is its item's id, or SEED/ID once the run is pooled.
    """

    manifest: dict[str, Any]
    seeds: list[int]
    asked: int  # the number of answers that a complete run has
    samples: dict[str, Line]  # without their token ids; a line's `id` is its item's
    turns: dict[str, Turns]
    verdicts: dict[str, Line]  # these end at their own first gap, which a stopped grading leaves
    failed: dict[str, Line]  # the errors that the decoder caused, which count as wrong answers
    scored: list[str]  # the keys of the verdicts, and of the failures among them
    traces: dict[str, Line]
    after_gap: dict[str, Line]  # the samples that are left out
    errors: int  # of decoding and of grading
    undecoded: int  # the errors that came before grading
    unasked: int  # the stored answers beyond the items that were asked for
    order: list[str]  # the keys of the answers that were asked for
    with_error: frozenset[str]  # the keys of those whose decoding or grading failed

    @classmethod
    def read(
        cls, run: RunFolder, only: Collection[str] | None = None, limit: int | None = None
    ) -> "RunData":
        """`only` names the items to read, in their order; `limit` takes the first so many."""
        turns = run.turns()
        stored = {id: next(iter(timings.values())) for id, timings in turns.items()}
        order = list(run.read(ITEMS) | stored if only is None else only)[:limit]
        errors = {id: line for id, line in run.read(ERRORS).items() if id not in stored}
        tried = list(takewhile(lambda id: id in stored or id in errors, order))
        gen_length = run.manifest["config"]["gen_length"]
        samples = {id: with_ended(stored[id], gen_length) for id in tried if id in stored}
        failed = {id: errors[id] for id in tried if id in errors and errors[id]["by_decoder"]}

        outcomes = run.read(VERDICTS)
        traces = run.read(TRACES)
        graded = list(takewhile(lambda id: id in outcomes or id in errors, tried))
        outcomes = {id: outcomes[id] for id in graded if id in samples}
        verdicts = {id: line for id, line in outcomes.items() if "error" not in line}
        scored = [id for id in graded if id in verdicts or id in failed]
        if samples and not verdicts:
            scored = []  # the failures alone would give a run that waits for its grader 0%
        undecoded = sum(id in errors for id in order)
        return cls(
            manifest=run.manifest,
            seeds=[run.manifest["config"]["seed"]],
            asked=len(order),
            samples=samples,
            turns={} if "imported" in run.manifest else {id: turns[id] for id in samples},
            verdicts=verdicts,
            failed=failed,
            scored=scored,
            traces={id: traces[id] for id in samples if id in traces},
            after_gap={id: stored[id] for id in order[len(tried) :] if id in stored},
            errors=undecoded + len(outcomes) - len(verdicts),
            undecoded=undecoded,
            unasked=len(stored.keys() - set(order)),
            order=order,
            with_error=frozenset((errors.keys() & order) | (outcomes.keys() - verdicts.keys())),
        )

    @classmethod
    def pooled(cls, runs: Sequence["RunData"]) -> "RunData":
        """Runs that differ only in seed."""

        def merged(name: str) -> dict[str, Any]:
            return {
                f"{run.seeds[0]}/{id}": value
                for run in runs
                for id, value in getattr(run, name).items()
            }

        return cls(
            manifest=runs[0].manifest,
            seeds=[run.seeds[0] for run in runs],
            asked=sum(run.asked for run in runs),
            samples=merged("samples"),
            turns=merged("turns"),
            verdicts=merged("verdicts"),
            failed=merged("failed"),
            scored=[f"{run.seeds[0]}/{id}" for run in runs for id in run.scored],
            traces=merged("traces"),
            after_gap=merged("after_gap"),
            errors=sum(run.errors for run in runs),
            undecoded=sum(run.undecoded for run in runs),
            unasked=sum(run.unasked for run in runs),
            order=[f"{run.seeds[0]}/{id}" for run in runs for id in run.order],
            with_error=frozenset(f"{run.seeds[0]}/{id}" for run in runs for id in run.with_error),
        )

    def with_samples(self, samples: dict[str, Line]) -> "RunData":
        return replace(self, samples=samples)

    def item_of(self, key: str) -> str:
        return (self.samples.get(key) or self.failed[key])["id"]

    def count_items(self, keys: Iterable[str]) -> int:
        return len({self.item_of(key) for key in keys})

    @property
    def is_timed(self) -> bool:
        return self.manifest["identity"]["timed"]

    def setup_of(self, timing: Line) -> Setup:
        device = timing["device"]
        if "static_path" in timing:
            device += f" ({timing['static_path']})"
        return Setup(device, timing["release"], timing.get("batch_size", self.asked_batch_size))

    @property
    def asked_batch_size(self) -> int:
        return self.manifest["config"]["batch_size"]

    @cached_property
    def setup(self) -> Setup | None:
        """The setup of the run's own speed: that under which most of its items were last timed."""
        return commonest(self.setup_of([*turns.values()][-1]) for turns in self.turns.values())

    @cached_property
    def timings(self) -> dict[str, Line]:
        """Each answer's last timing under the run's `setup`, if it has one."""
        return {
            key: timing
            for key, turns in self.turns.items()
            for timing in turns.values()
            if self.setup_of(timing) == self.setup
        }

    @property
    def device(self) -> str:
        return self.setup.device if self.setup else ""

    @property
    def error_share(self) -> float:
        """Of the answers that were tried, the share that has no score because of an error."""
        unscored = self.errors - len(self.failed)
        return unscored / max(1, self.errors + len(self.verdicts))

    @property
    def undecoded_share(self) -> float:
        return self.undecoded / max(1, self.undecoded + len(self.samples))

    @property
    def is_partial(self) -> bool:
        """Whether some item that was asked for is missing from the run's accuracy."""
        return len(self.scored) < self.asked

    @property
    def status(self) -> str:
        if self.verdicts and len(self.verdicts) == self.asked:
            return "complete"
        if self.errors and not self.verdicts:
            return "failed"
        return "ungraded" if len(self.samples) == self.asked and not self.errors else "incomplete"
