"""`dllm-bench diff`."""

from itertools import chain, zip_longest
from pathlib import Path

from dllm_bench.commands.stored import check_item, one_run
from dllm_bench.errors import BenchError, ConfigError
from dllm_bench.metrics.changes import ItemChanges
from dllm_bench.report.diff import MARK, answers_text, changes_text, config_text
from dllm_bench.report.tables.terminal import paragraph


def diff(first: Path, second: Path, answers: int, item: str | None) -> int:
    if answers < 0:
        raise ConfigError("--answers cannot be negative.")
    runs = one_run(first), one_run(second)
    changes = ItemChanges.between(*runs)
    if item is not None and changes.prompts:
        check_item(item, changes.prompts)
    print(config_text(*runs), end="\n\n", flush=True)
    if not changes.prompts:
        counts = [len(answers) for answers in changes.answers]
        raise BenchError(
            "These runs have no items in common, so their answers cannot be compared. A has "
            f"{counts[0]} answers and B has {counts[1]}. Runs share their items if they have the "
            "same task, data and data_seed (or else seed)."
        )
    print(changes_text(changes))
    in_turn = chain.from_iterable(zip_longest(changes.lost, changes.gained))
    ids = [id for id in dict.fromkeys([*in_turn, *changes.differing]) if id is not None]
    shown = ids[:answers] if item is None else [item]
    if shown:
        note = f"{MARK} marks the first difference."
        if item is None and len(ids) > answers:
            note += (
                f" These are {answers} of {len(ids)} items; --answers N or --item ID shows others."
            )
        print(f"\n{paragraph(note)}")
    for id in shown:
        print(f"\n{answers_text(changes, id, is_whole=item is not None)}")
    return 0
