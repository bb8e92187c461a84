"""A run that this process has locked: what it lacks, and how its timings are stored."""

import logging
import math
from contextlib import ExitStack
from dataclasses import asdict, dataclass

from dllm_bench.engine.results import Prompt
from dllm_bench.runs.decoding import PEAK_MEMORY, prompt_hash
from dllm_bench.runs.manifest import manifest_for
from dllm_bench.runs.run_plan import RunPlan
from dllm_bench.store.folder import ITEMS, SAMPLES, TIMINGS, TRACES
from dllm_bench.store.jsonl import Line, read_lines
from dllm_bench.store.writer import open_run

logger = logging.getLogger(__name__)
TRACE_ONE_IN = 16
MAX_TRACED = 8


def default_trace_count(plan: RunPlan) -> int:
    """The traces that a whole run has."""
    count = plan.spec.settings.trace_items
    if count is None:
        return min(math.ceil(len(plan.prompts) / TRACE_ONE_IN), MAX_TRACED)
    return count


@dataclass(frozen=True)
class Share:
    """How far a run is to get: the first so many of its items decoded, and traced."""

    plan: RunPlan
    items: int  # with 0, it is only timed again
    traces: int = 0

    @classmethod
    def whole(cls, plan: RunPlan) -> "Share":
        return cls(plan, len(plan.prompts), default_trace_count(plan))


class OpenRun:
    def __init__(self, share: Share) -> None:
        plan = share.plan
        self.plan = plan
        self.prompts = plan.prompts[: share.items]
        self.timed_again: dict[str, Line] = {}  # each item's last line in timings.jsonl, if new
        with ExitStack() as stack:
            self.writer = stack.enter_context(open_run(plan.path))
            if self.prompts or share.traces:
                self._record_plan()
            self.undecoded = self._missing(self.prompts, SAMPLES)
            self.is_new = 0 < len(self.prompts) == len(self.undecoded)
            self.untraced = self._missing(plan.prompts[: share.traces], TRACES)
            self.close = stack.pop_all().close

    def add_timing(self, sample: Line) -> None:
        """The item keeps its answer and its earlier timings, and so its earlier pairings."""
        line = {key: value for key, value in sample.items() if key not in ("text", "token_ids")}
        before = self.timed_again.get(line["id"])
        if before and before["timing_id"] == line["timing_id"]:
            line = self._faster(before, line)
        self.timed_again[line["id"]] = line
        self.writer.append(TIMINGS, line)

    def replace_stalled(self, again: Line) -> None:
        # Read as they are stored, so that the other lines are written back unchanged.
        samples = {line["id"]: line for line in read_lines(self.plan.path / SAMPLES)}
        samples[again["id"]] = self._faster(samples[again["id"]], again)
        self.writer.rewrite(SAMPLES, samples.values())

    def _faster(self, before: Line, again: Line) -> Line:
        """A stall can only add time, so the faster of an item's two timings is the truer."""
        faster, slower = sorted((again, before), key=lambda sample: sample["seconds"])
        logger.warning(
            "Item %s of %s took %.2f s, far out of line with its work. Timed again, it took "
            "%.2f s, and the faster timing is kept.",
            *(again["id"], self.plan.spec.label, before["seconds"], again["seconds"]),
        )
        discarded = [*before.get("discarded_seconds", []), slower["seconds"]]
        # The first timing may be the one that built the run's caches.
        peak = {PEAK_MEMORY: before[PEAK_MEMORY]} if PEAK_MEMORY in before else {}
        return faster | peak | {"discarded_seconds": discarded}

    def _record_plan(self) -> None:
        writer = self.writer
        stored = writer.stored_manifest()
        listed = writer.folder.read(ITEMS)
        asked = {item.id: asdict(item) for item in self.plan.selection.items}
        if listed | asked != listed:
            writer.rewrite(ITEMS, (listed | asked).values())
        for name, content in self.plan.sources.items():
            writer.write_file(name, content)
        writer.write_manifest(manifest_for(self.plan, stored))

    def _missing(self, prompts: list[Prompt], log: str) -> dict[str, Prompt]:
        stored = {line["id"]: line.get("prompt_hash") for line in self.writer.folder.lines(log)}
        return {
            prompt.id: prompt for prompt in prompts if stored.get(prompt.id) != prompt_hash(prompt)
        }
