"""The items behind the report's numbers, as many as fit into a page of a reasonable size."""

import json
import re
from collections import Counter
from collections.abc import Hashable
from functools import lru_cache
from typing import Any

from dllm_bench.metrics.behind import CellItems
from dllm_bench.metrics.scores import JUDGED
from dllm_bench.report.page.stored_answers import Answer, read_answers
from dllm_bench.report.privacy import WITHHELD
from dllm_bench.words import counted

PAGE_BYTES = 4_000_000  # for all the cells together
FEWEST_SHOWN = 2  # of each cell, however long they are
REFERENCE_BYTES = 6  # of an item's number in a cell's list
ORDER = ("lost", "gained", "wrong", "right")  # of the items in a cell; any other outcome follows
AFTER_BLANK_LINE = re.compile(r"(?<=\n\n)")


class Pool:
    """Holds each value once. The page refers to a value by its number."""

    def __init__(self) -> None:
        self.numbers: dict[Hashable, int] = {}
        self.size = 0  # in bytes of JSON

    def add(self, value: Hashable) -> int:
        if value not in self.numbers:
            self.numbers[value] = len(self.numbers)
            self.size += len(json.dumps(value))
        return self.numbers[value]


def is_right(answer: Answer | None, score: str) -> bool | None:
    """None if it was not graded, or if its score is a degree."""
    if answer is None or score in JUDGED or answer.score not in (0, 100):
        return None
    return answer.score == 100


def outcome(answer: Answer, baseline: Answer | None, score: str) -> str:
    ours = is_right(answer, score)
    theirs = is_right(baseline, score)
    if ours is None:
        return "not graded" if answer.score is None else f"{score} {answer.score:.3g}"
    if theirs is not None and ours != theirs:
        return "gained" if ours else "lost"
    return "right" if ours else "wrong"


def cost(answer: Answer) -> str:
    if answer.passes is None:
        return "no answer" if answer.error else "imported"
    share = "" if answer.is_timed else " (its share of a batch)"
    return f"{counted(answer.passes, 'pass')}, {answer.seconds:.3g} s{share}"


def add_answer(pool: Pool, answer: Answer, score: str) -> int:
    """items.js reads the same fields in the same order."""
    extracted = answer.extracted
    if extracted is None and is_right(answer, score) is False and answer.text:
        extracted = "The grader found no answer in the text."
    heading = f"{answer.decoder}: {outcome(answer, None, score)}, {cost(answer)}"
    fields = (heading, answer.text, extracted, answer.detail, answer.error)
    return pool.add(tuple(map(pool.add, fields)))


def add_item(pool: Pool, answer: Answer, baseline: Answer | None, cell: CellItems) -> int:
    """A prompt is stored by paragraph, so the solved examples that prompts share are there once."""
    name = f"{answer.id}, seed {answer.seed}" if len(cell.runs) > 1 else answer.id
    paragraphs = tuple(map(pool.add, AFTER_BLANK_LINE.split(answer.prompt)))
    answers = tuple(add_answer(pool, side, cell.score) for side in (answer, baseline) if side)
    fields = (name, outcome(answer, baseline, cell.score), paragraphs, answer.expected, answers)
    return pool.add(tuple(map(pool.add, fields)))


def summary(ours: dict[str, Answer], theirs: dict[str, Answer], score: str) -> str:
    """Of all the answers behind the number, whether or not the page has room for them."""
    verdicts = Counter(is_right(answer, score) for answer in ours.values())
    text = f"This number is from {counted(len(ours), 'answer')}"
    if verdicts[None] == len(ours):
        return f"{text}."
    text += f": {verdicts[True]} right and {verdicts[False]} wrong."
    paired = [key for key in ours if is_right(theirs.get(key), score) is not None]
    if not paired:
        return text
    changes = Counter(outcome(ours[key], theirs[key], score) for key in paired)
    scope = "" if len(paired) == len(ours) else f", which has {len(paired)} of them"
    counts = f"{changes['gained']} gained and {changes['lost']} lost"
    return f"{text} Against {theirs[paired[0]].decoder}{scope}: {counts}."


def embedded_cell(
    cell: CellItems, ours: dict[str, Answer], theirs: dict[str, Answer], pool: Pool, room: int
) -> dict[str, Any]:
    """The items that changed come first. An item is there whole, or not at all."""

    def rank(key: str) -> int:
        word = outcome(ours[key], theirs.get(key), cell.score)
        return ORDER.index(word) if word in ORDER else len(ORDER)

    limit = pool.size + room
    items: list[int] = []
    for key in sorted(ours, key=rank):
        if pool.size >= limit and len(items) >= FEWEST_SHOWN:
            break
        items.append(add_item(pool, ours[key], theirs.get(key), cell))
        pool.size += REFERENCE_BYTES
    notes = [summary(ours, theirs, cell.score)]
    if len(items) < len(ours):
        notes.append(f"This page holds {len(items)}; load_results(DIR, items=True) gives all.")
    if any(answer.is_withheld for answer in ours.values()):
        notes.append(WITHHELD)
    runs = [run.name for run in cell.runs]
    return {"title": cell.title, "summary": " ".join(notes), "runs": runs, "items": items}


def embedded_items(cells: list[CellItems]) -> dict[str, Any]:
    """Each cell may fill an equal share of the room that the cells before it have left."""
    read = lru_cache(maxsize=4)(read_answers)
    pool = Pool()
    embedded: dict[CellItems, dict[str, Any]] = {}
    # In this order a run is seldom read twice.
    for cell in sorted(cells, key=lambda cell: (cell.baseline_runs, cell.runs)):
        stored = read(cell.runs, cell.score).items()
        ours = {key: answer for key, answer in stored if cell.keys is None or key in cell.keys}
        theirs = read(cell.baseline_runs, cell.score) if cell.baseline_runs != cell.runs else {}
        room = (PAGE_BYTES - pool.size) // (len(cells) - len(embedded))
        embedded[cell] = embedded_cell(cell, ours, theirs, pool, room)
    return {"pool": list(pool.numbers), "cells": [embedded[cell] for cell in cells]}
