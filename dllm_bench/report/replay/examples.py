"""One traced prompt under several decoders: for the trace figures and the replay."""

import logging
from collections import Counter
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
MAX_PROMPTS = 3
MAX_DECODERS = 6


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
        arrays = read_trace(file)
    except StorageError as error:
        logger.warning("Left out of the report: %s", error)
        return None
    if not arrays:
        return None
    replay = Replay.of(row.cell.method, arrays, correct)
    passes, positions = replay.canvas.shape
    entropy = arrays["entropy"][:passes, :positions]
    commit_pass = arrays["commit_pass"][:positions]
    trace = Trace(replay.top_token, entropy, commit_pass)
    tokens = arrays["token_ids"][:positions]
    length = replay.answer_tokens
    return TracedDecode(row, trace, tokens, length, replay.passes, replay.text, correct, replay)


def varied_rows(rows: list[Result]) -> list[Result]:
    """At most MAX_DECODERS rows, in their order, covering as many decoders as possible."""
    names = [row.cell.series or row.cell.method for row in rows]
    firsts = {names.index(name) for name in set(names)}
    chosen = sorted(range(len(rows)), key=lambda index: index not in firsts)[:MAX_DECODERS]
    return [rows[index] for index in sorted(chosen)]


def first_traced_example(rows: list[Result], folder: Path) -> TracedExample | None:
    """The first item, in the task's seeded order, that all these decoders have traced."""
    rows = varied_rows([row for row in rows if row.facts.get("traced_n")])
    runs = [RunFolder(folder / row.cell.speed_runs[0]) for row in rows]
    traces = [run.read(TRACES) for run in runs]
    items = runs[0].lines(ITEMS) if runs else iter(())
    item = next((item for item in items if all(item["id"] in ids for ids in traces)), None)
    if not item:
        return None
    decodes = []
    for row, run, traced in zip(rows, runs, traces, strict=True):
        verdict = run.read(VERDICTS).get(item["id"], {})
        decode = read_traced(row, run.path / traced[item["id"]]["file"], verdict.get("correct"))
        if decode:
            decodes.append(decode)
    if not decodes:
        return None
    example = TracedExample(rows[0].cell.model, rows[0].cell.task, item["prompt"], decodes)
    return example if all(may_publish(run.manifest) for run in runs) else example.without_text()


def traced_examples(results: Results) -> list[TracedExample]:
    """At most MAX_PROMPTS examples, covering as many models as possible."""
    panels = results.by_panel()
    seen: Counter[str] = Counter()
    ranks = {}  # of each task among its model's tasks
    for model, task in panels:
        ranks[model, task] = seen[model]
        seen[model] += 1
    found = (
        first_traced_example(panels[key], results.folder)
        for key in sorted(panels, key=ranks.__getitem__)
    )
    return list(islice(filter(None, found), MAX_PROMPTS))
