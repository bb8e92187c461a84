"""A replay for the terminal: for each pass, what changed and the canvas around it."""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

import numpy as np

from dllm_bench.report.replay.data import (
    END,
    HOLE,
    NO_TEXT,
    OPEN,
    PART,
    Replay,
    character_groups,
    joined,
)
from dllm_bench.report.tables.markup import visible
from dllm_bench.report.tables.terminal import paragraph

KEY = (
    f"[text] changed in this pass, {HOLE} is open, {PART} is part of a character, ↵ is a line "
    f"break, and {END} is the end."
)
CONTEXT = 24  # the positions shown on each side of a pass's changes
MAX_LISTED = 6
HIGHLIGHT = "\x1b[1;7m{}\x1b[0m"


def one_line(text: str) -> str:
    return visible(text).replace("\n", "↵")


def canvas_line(replay: Replay, at_pass: int, colour: bool) -> str:
    canvas = replay.canvas[at_pass]
    changed = canvas != replay.canvas_before[at_pass]
    places = np.flatnonzero(changed)
    start = max(0, places[0] - CONTEXT)
    stop = places[-1] + CONTEXT + 1
    pieces = [replay.piece(token) for token in canvas]
    groups = [
        group for group in character_groups(pieces) if start < group.stop and group.start < stop
    ]
    shown = [(bool(changed[group].any()), joined(pieces[group])) for group in groups]
    parts = ["…"] if groups[0].start > 0 else []
    for has_changed, run in groupby(shown, itemgetter(0)):
        text = one_line("".join(text for _, text in run))
        if has_changed:
            text = HIGHLIGHT.format(f"[{text}]") if colour else f"[{text}]"
        parts.append(text)
    if groups[-1].stop < len(canvas):
        parts.append("…")
    return "".join(parts)


def quoted_token(replay: Replay, token: int) -> str:
    """Bytes that are only part of a character are spelt out, so that two such tokens differ."""
    encoded = replay.piece(token).replace(NO_TEXT, PART).encode(errors="surrogateescape")
    return f"'{one_line(encoded.decode(errors='backslashreplace'))}'"


def event_line(replay: Replay, event: str, at_pass: int) -> str:
    rows = replay.top_token if event == "flipped" else replay.canvas
    places = np.flatnonzero(replay.events[event][at_pass])
    changes = []
    for position in places[:MAX_LISTED]:
        old_and_new = rows[at_pass - 1 : at_pass + 1, position]
        tokens = [quoted_token(replay, token) for token in old_and_new if token != OPEN]
        changes.append(f"{' → '.join(tokens)} at {position}")
    if len(places) > MAX_LISTED:
        changes.append(f"and {len(places) - MAX_LISTED} more")
    return f"{event}: {', '.join(changes)}"


def pass_lines(replay: Replay, at_pass: int, colour: bool) -> Iterator[str]:
    counts = {event: int(flags[at_pass].sum()) for event, flags in replay.events.items()}
    head = f"{at_pass + 1:>4} {counts['committed']:>+4}  "
    has_changed = (replay.canvas[at_pass] != replay.canvas_before[at_pass]).any()
    yield head + (canvas_line(replay, at_pass, colour) if has_changed else "(no change)")
    for event in ("flipped", "remasked", "replaced"):
        if counts[event]:
            yield " " * len(head) + event_line(replay, event, at_pass)


def replay_text(prompt: str, replays: list[Replay], colour: bool) -> str:
    parts = [f"Prompt:\n{visible(prompt)}", paragraph(KEY)]
    for replay in replays:
        lines = [one_line(replay.label), *map(paragraph, filter(None, [replay.note]))]
        lines.append("pass  new  canvas")
        lines += (
            line
            for at_pass in range(len(replay.canvas))
            for line in pass_lines(replay, at_pass, colour)
        )
        parts.append("\n".join([*lines, f"{replay.summary}:", visible(replay.text)]))
    return "\n\n".join(parts)
