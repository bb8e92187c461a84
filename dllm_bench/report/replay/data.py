"""One item's decoding, pass by pass, from the arrays of its trace."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self
from zipfile import BadZipFile
from zlib import error as ZlibError

import numpy as np
from numpy.typing import NDArray

from dllm_bench.engine.results import UNSEEN
from dllm_bench.errors import StorageError, first_line
from dllm_bench.store.migration import is_replayable
from dllm_bench.words import counted

OPEN = -1  # in a canvas
END = "∎"
HOLE = "░"  # an open position
PART = "◌"  # a part of a character
NO_TEXT = "\ufffd"
# A token's piece keeps the bytes that are only part of a character as `surrogateescape` does.
ENDS_INSIDE_CHARACTER = re.compile("[\udc80-\udcff]\\Z")
STARTS_INSIDE_CHARACTER = re.compile("[\udc80-\udcbf]")
Tokens = NDArray[np.int32]
Flags = NDArray[np.bool_]


def read_trace(file: Path) -> dict[str, np.ndarray] | None:
    """None if the trace lacks the text of its tokens."""
    try:
        with np.load(file) as arrays:
            return dict(arrays) if is_replayable(arrays.files) else None
    except (OSError, ValueError, EOFError, BadZipFile, ZlibError) as error:
        raise StorageError(f"The trace {file} cannot be read ({first_line(error)}).") from None


def character_groups(pieces: list[str]) -> list[slice]:
    """Divides the pieces so that those which share a character are together."""
    starts = [
        index
        for index, piece in enumerate(pieces)
        if index == 0
        or not STARTS_INSIDE_CHARACTER.match(piece)
        or not ENDS_INSIDE_CHARACTER.search(pieces[index - 1])
    ]
    return [slice(*ends) for ends in zip(starts, [*starts[1:], len(pieces)], strict=True)]


def joined(pieces: Iterable[str]) -> str:
    """The text of pieces that follow each other. A character that lacks a byte is PART."""
    encoded = "".join(pieces).encode(errors="surrogateescape")
    return encoded.decode(errors="replace").replace(NO_TEXT, PART)


def before_each_pass(rows: Tokens) -> Tokens:
    return np.concatenate([np.full_like(rows[:1], OPEN), rows[:-1]])


def canvas_by_pass(arrays: Mapping[str, np.ndarray]) -> Tokens:
    """A trace without a canvas is of a decoder that never changes a committed token."""
    stored = arrays.get("canvas")
    if stored is not None and stored.ndim == 2:
        return stored
    commit_pass = arrays["commit_pass"]
    passes = np.arange(len(arrays["top_token"]))[:, None]
    return np.where((commit_pass != UNSEEN) & (commit_pass <= passes), arrays["token_ids"], OPEN)


@dataclass(frozen=True)
class Replay:
    """The arrays are cut to the answer with its end token, and to the passes that they took."""

    label: str
    canvas: Tokens  # after each pass
    top_token: Tokens
    pieces: dict[int, str]
    answer_tokens: int
    passes: int  # including those that only filled in padding
    text: str
    correct: bool | None
    note: str = ""

    @classmethod
    def of(
        cls, label: str, arrays: Mapping[str, np.ndarray], correct: bool | None, note: str = ""
    ) -> Self:
        length = int(arrays["answer_tokens"])
        top = arrays["top_token"]
        canvas = canvas_by_pass(arrays)[:, : length + 1]
        changing = np.flatnonzero((canvas != before_each_pass(canvas)).any(axis=1))
        kept = np.s_[: changing.max(initial=0) + 1, : length + 1]
        pieces = dict(zip(arrays["piece_ids"].tolist(), arrays["pieces"].tolist(), strict=True))
        text = str(arrays["text"])
        return cls(label, canvas[kept], top[kept], pieces, length, len(top), text, correct, note)

    def piece(self, token: int) -> str:
        """Special tokens, which mostly end the answer, have no text of their own."""
        if token == OPEN:
            return HOLE
        return self.pieces.get(int(token), NO_TEXT) or END

    @cached_property
    def canvas_before(self) -> Tokens:
        return before_each_pass(self.canvas)

    @cached_property
    def events(self) -> dict[str, Flags]:
        """Where each thing happened, by pass and position."""
        before = self.canvas_before
        after = self.canvas
        top = self.top_token
        top_before = before_each_pass(self.top_token)
        return {
            "committed": (before == OPEN) & (after != OPEN),
            "flipped": (top != UNSEEN) & (top_before != UNSEEN) & (top != top_before),
            "remasked": (before != OPEN) & (after == OPEN),
            "replaced": (before != OPEN) & (after != OPEN) & (before != after),
        }

    @property
    def summary(self) -> str:
        needed = len(self.canvas)
        padding = f" ({self.passes} with the padding)" if self.passes > needed else ""
        verdict = {True: ", right", False: ", wrong", None: ""}[self.correct]
        return f"Done in {counted(needed, 'pass')}{padding}{verdict}"

    @property
    def spells_answer(self) -> bool:
        """Whether the last canvas reads as the answer. It cannot, if its pieces lack bytes."""
        return joined(map(self.piece, self.canvas[-1, : self.answer_tokens])) == self.text

    def to_json(self) -> dict[str, Any]:
        def changes(rows: Tokens) -> list[list[list[int]]]:
            """Each pass lists only the positions that it changed."""
            return [
                [[int(index), int(row[index])] for index in np.flatnonzero(row != before)]
                for row, before in zip(rows, before_each_pass(rows), strict=True)
            ]

        tokens = np.setdiff1d(np.union1d(self.top_token, self.canvas), [OPEN]).tolist()
        return {
            "label": self.label,
            "summary": self.summary,
            "note": self.note,
            "answer": None if self.spells_answer else self.text,
            "length": self.canvas.shape[1],
            "canvas": changes(self.canvas),
            "top": changes(self.top_token),
            "pieces": {token: self.piece(token) for token in tokens},
        }


def prompt_data(title: str, prompt: str, replays: list[Replay]) -> dict[str, Any]:
    """What replay.js needs to show one prompt."""
    return {"title": title, "prompt": prompt, "decodes": [replay.to_json() for replay in replays]}
