"""Two runs compared item by item, as text for the terminal."""

import json
import unicodedata
from collections.abc import Iterator
from itertools import zip_longest
from os.path import commonprefix
from typing import Any

from tabulate import tabulate

from dllm_bench.metrics.changes import ItemChanges
from dllm_bench.metrics.likeness import unlike_settings
from dllm_bench.metrics.remarks import about_items
from dllm_bench.report.tables.markup import estimate_text, visible
from dllm_bench.report.tables.terminal import paragraph, terminal_width
from dllm_bench.store.folder import RunFolder
from dllm_bench.words import counted

MARK = "▶"
ABSENT = "(none)"
MAX_IDS = 40
LONGEST_PROMPT = 400
LINES_BEFORE_MARK = 6
LINES_AFTER_MARK = 12


def settings_of(run: RunFolder) -> dict[str, Any]:
    """The config, and what else the run's identity holds. Where a run is stored is no setting."""
    manifest = run.manifest
    identity = run.manifest["identity"]
    settings = dict(manifest["names"])
    for key, value in manifest["config"].items():
        if isinstance(value, dict):
            settings |= {f"{key}.{option}": given for option, given in value.items()}
        else:
            settings[key] = value
    settings["imported"] = ", ".join(manifest.get("imported", {}).get("files", [])) or ABSENT
    settings |= {key: identity[key] for key in ("decoder_version", "decoder_code", "routers")}
    for key in ("model_revision", "data_hash", "dtype", "kernels"):
        settings[key] = identity["conditions"].get(key)
    settings |= {"device": manifest["hardware"]["device"], "code": manifest["versions"].get("code")}
    return {k: v for k, v in settings.items() if k != "output_dir" and not k.endswith("_target_")}


def config_text(first: RunFolder, second: RunFolder) -> str:
    sides = settings_of(first), settings_of(second)

    def shown(side: dict[str, Any], key: str) -> str:
        value = side.get(key, ABSENT)
        return visible(value).replace("\n", "\\n") if isinstance(value, str) else json.dumps(value)

    keys = [key for key in sides[0] | sides[1] if sides[0].get(key) != sides[1].get(key)]
    for run, side in zip((first, second), sides, strict=True):
        if "imported" in run.manifest:  # the settings that it lacks are unknown, not different
            keys = [key for key in keys if side.get(key) not in (None, "", {})]
    rows = [[visible(key), *(shown(side, key) for side in sides)] for key in keys]
    head = f"A: {visible(str(first.path))}\nB: {visible(str(second.path))}\n\n"
    if not rows:
        return f"{head}The configs are the same."
    width = max(12, (terminal_width() - 34) // 2)
    return head + tabulate(
        rows, ["setting", "A", "B"], disable_numparse=True, maxcolwidths=[None, width, width]
    )


def id_list(heading: str, ids: list[str]) -> str:
    if not ids:
        return f"{heading}: 0"
    shown = ", ".join(ids[:MAX_IDS])
    if len(ids) > MAX_IDS:
        shown += f", and {len(ids) - MAX_IDS} more"
    return paragraph(f"{heading}: {len(ids)} ({shown})")


def overlap_lines(changes: ItemChanges) -> list[str]:
    """Which items are compared, and what besides the decoder may explain a change."""
    common = f"Items in common: {len(changes.prompts)}"
    only = [f"{n} only in {side}" for side, n in zip("AB", changes.unshared, strict=True) if n]
    if only:
        common += f" ({', '.join(only)})"
    lines = [f"{common}. Answers that differ: {len(changes.differing)}."]
    if changes.other_prompts:
        lines.append(f"Items whose prompt differs between the runs: {changes.other_prompts}.")
    differences = unlike_settings(*changes.runs)
    if differences:
        lines.append(
            f"The runs differ in {' and '.join(differences)}, so this does not compare the "
            "decoders alone."
        )
    for side, run in zip("AB", changes.runs, strict=True):
        lines += [f"{side}: {remark}" for remark in about_items(run)]
    return lines


def changes_text(changes: ItemChanges) -> str:
    lines = overlap_lines(changes)
    first_tpf, second_tpf = changes.tpf
    if first_tpf is not None and second_tpf is not None:
        lines.append(f"TPF: {first_tpf:.2f} in A, and {second_tpf:.2f} in B.")
    for score in changes.scores:
        style = ".2f" if score.p is None else ".1f"
        lines.append(
            f"{score.name.capitalize()} on {counted(score.items, 'graded item')}: "
            f"{score.first:{style}} in A, and {score.second:{style}} in B. B minus A is "
            f"{estimate_text(score.change, f'+z{style}')}, with a paired 95% interval."
        )
        if score.p is not None:
            winner = "B" if score.change.value > 0 else "A"
            outcome = (
                f"{winner} is more accurate"
                if score.p < 0.05
                else "neither is shown to be more accurate"
            )
            lines.append(f"McNemar's exact test gives p = {score.p:.2g}, so {outcome}.")
    if changes.why_unscored:
        lines.append(f"The scores are not compared. {changes.why_unscored}")
    elif not changes.scores:
        lines.append("No item is graded in both runs, so there is no test.")
    lines = list(map(paragraph, lines))
    if any(score.p is not None for score in changes.scores):
        lines.append(id_list("Gained (right only in B)", changes.gained))
        lines.append(id_list("Lost (right only in A)", changes.lost))
    return "\n".join(lines)


def columns_of(text: str) -> int:
    """How wide a terminal shows the text."""

    def width(char: str) -> int:
        if unicodedata.category(char) in ("Mn", "Me"):  # combining marks
            return 0
        return 2 if unicodedata.east_asian_width(char) in "WF" else 1

    return sum(map(width, text))


def folded(text: str, width: int) -> Iterator[str]:
    """Unlike textwrap, this keeps every space, since a space may be the difference."""
    for line in visible(text).split("\n"):
        start = 0
        used = 0
        for index, char in enumerate(line):
            if used + columns_of(char) > width:
                yield line[start:index]
                start = index
                used = 0
            used += columns_of(char)
        yield line[start:]


def side_by_side(first: str, second: str, is_whole: bool) -> Iterator[str]:
    width = (terminal_width() - 3) // 2
    marked_line = None
    if first != second:
        shared = commonprefix([first, second])  # noqa: RUF071 (these are texts, not paths)
        marked_line = len(list(folded(shared + MARK, width))) - 1
        first = shared + MARK + first.removeprefix(shared)
        second = shared + MARK + second.removeprefix(shared)
    rows = list(zip_longest(folded(first, width), folded(second, width), fillvalue=""))
    if marked_line is not None and not is_whole:
        start = max(0, marked_line - LINES_BEFORE_MARK)
        stop = marked_line + LINES_AFTER_MARK
        before = [("…", "…")] if start > 0 else []
        after = [("…", "…")] if stop < len(rows) else []
        rows = before + rows[start:stop] + after
    for left, right in rows:
        padding = " " * (width - columns_of(left))
        yield f"{left}{padding} │ {right}".rstrip()


def answers_text(changes: ItemChanges, id: str, is_whole: bool) -> str:
    prompt = changes.prompts[id]
    words = {True: ", right", False: ", wrong", None: ""}
    if not is_whole and len(prompt) > LONGEST_PROMPT:
        prompt = f"…{prompt[-LONGEST_PROMPT:]}"
    heads = []
    texts = []
    for name, run, answers in zip("AB", changes.runs, changes.answers, strict=True):
        if id in answers:
            correct = run.verdicts.get(id, {}).get("correct")
            passes = answers[id].get("passes")
            work = "imported" if passes is None else counted(passes, "pass")
            heads.append(f"{name}: {work}{words[correct]}")
            texts.append(answers[id]["text"])
        else:
            heads.append(f"{name}: failed, wrong")
            texts.append(run.failed[id].get("error", ""))
    width = (terminal_width() - 3) // 2
    lines = [f"Item {visible(id)}", visible(prompt), f"{heads[0]:<{width}} │ {heads[1]}"]
    return "\n".join([*lines, *side_by_side(texts[0], texts[1], is_whole)])
