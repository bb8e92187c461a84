"""One traced prompt under several decoders: for the trace figures and the replay."""

import logging
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from dllm_bench.engine.results import Trace
from dllm_bench.errors import StorageError
from dllm_bench.metrics.tables.results import Result, Results
from dllm_bench.report.privacy import WITHHELD, may_publish
from dllm_bench.report.replay.data import Replay, read_trace
from dllm_bench.store.folder import ITEMS, TRACES, VERDICTS, RunFolder

logger = logging.getLogger(__name__)
MOST_PROMPTS, MOST_DECODERS = 3, 6


@dataclass(frozen=True)
class TracedDecode:
    """One decoder's trace, cut to the answer with its end token and to the passes they took."""

    row: Result
    trace: Trace
    tokens: np.ndarray
    answer_tokens: int
    passes: int  # including the passes that only filled in padding
    text: str
    correct: bool | None
    replay: Replay | None  # None if the task's text may not be published


@dataclass(frozen=True)
class TracedExample:
    model: str
    task: str
    prompt: str
    decodes: list[TracedDecode]

    @property
    def replays(self) -> list[Replay]:
        return [decode.replay for decode in self.decodes if decode.replay]

    def without_text(self) -> "TracedExample":
        """What is left is numbers, from which the figures are drawn."""
        decodes = [replace(decode, text=WITHHELD, replay=None) for decode in self.decodes]
        return replace(self, prompt=WITHHELD, decodes=decodes)


def read_traced(row: Result, file: Path, correct: bool | None) -> TracedDecode | None:
    try:
        if not (arrays := read_trace(file)):
            return None
    except StorageError as error:
        logger.warning("Left out of the report: %s", error)
        return None
    replay = Replay.of(row.cell.method, arrays, correct)
    passes, positions = replay.canvas.shape
    entropy, commit_pass = arrays["entropy"][:passes, :positions], arrays["commit_pass"][:positions]
    trace = Trace(replay.top_token, entropy, commit_pass)
    tokens, length = arrays["token_ids"][:positions], replay.answer_tokens
    return TracedDecode(row, trace, tokens, length, replay.passes, replay.text, correct, replay)


def varied_rows(rows: list[Result]) -> list[Result]:
    """At most MOST_DECODERS rows, in their order, covering as many decoders as possible."""
    names = [row.cell.series or row.cell.method for row in rows]
    firsts = {names.index(name) for name in set(names)}
    chosen = sorted(range(len(rows)), key=lambda at: at not in firsts)[:MOST_DECODERS]
    return [rows[at] for at in sorted(chosen)]


def first_traced_example(rows: list[Result], folder: Path) -> TracedExample | None:
    """The first item, in the task's seeded order, that all these decoders have traced."""
    rows = varied_rows([row for row in rows if row.facts.get("traced_n")])
    runs = [RunFolder(folder / row.cell.speed_runs[0]) for row in rows]
    traces = [run.read(TRACES) for run in runs]
    items = runs[0].lines(ITEMS) if runs else iter(())
    if not (item := next((i for i in items if all(i["id"] in traced for traced in traces)), None)):
        return None
    id = item["id"]
    read = (
        read_traced(row, run.path / own[id]["file"], run.read(VERDICTS).get(id, {}).get("correct"))
        for row, run, own in zip(rows, runs, traces, strict=True)
    )
    decodes = [decode for decode in read if decode]
    if not decodes:
        return None
    example = TracedExample(rows[0].cell.model, rows[0].cell.task, item["prompt"], decodes)
    return example if all(may_publish(run.manifest) for run in runs) else example.without_text()


def traced_examples(results: Results) -> list[TracedExample]:
    """At most MOST_PROMPTS examples, covering as many models as possible."""
    panels, seen, ranks = results.by_panel(), list[str](), {}
    for model, task in panels:
        ranks[model, task] = seen.count(model)
        seen.append(model)
    found = (
        first_traced_example(panels[key], results.folder)
        for key in sorted(panels, key=ranks.__getitem__)
    )
    return list(islice(filter(None, found), MOST_PROMPTS))
