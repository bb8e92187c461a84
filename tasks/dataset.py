"""Tasks whose rows are read: from the hub, a folder or a file."""

import logging
import re
from collections import Counter, defaultdict
from random import Random
from typing import ClassVar

from pydantic import field_validator

from dllm_bench.errors import ConfigError, DataError
from dllm_bench.graders.base import Row
from dllm_bench.hashing import digest, seed_from
from dllm_bench.tasks.base import Item, Selection, TemplatedTask
from dllm_bench.tasks.damage import check_characters, suspected_escape
from dllm_bench.tasks.files import Columns, Record, errors_at
from dllm_bench.tasks.revisions import revision_needs_hub
from dllm_bench.tasks.sources import read_hub, read_local
from dllm_bench.tasks.values import is_blank, parsed

logger = logging.getLogger(__name__)
ID_COLUMN = re.compile(r"(?:.*_)?(?:u?id|idx|index)|unnamed:_0")
SHOWN_PROMPT = 300  # characters


def seeded_subset(ids: list[str], limit: int | None, seed: int) -> list[str]:
    """Shuffle and cut the ids. An item's rank depends only on the seed and its id."""
    return sorted(ids, key=lambda id: seed_from("order", seed, id))[:limit]


class DatasetTask(TemplatedTask):
    required_columns: ClassVar[Columns]
    id_column: ClassVar[str | None] = None  # without one, an item's id is its row's index
    other_columns: ClassVar[frozenset[str]] = frozenset()  # its usual files have these too
    location_options = TemplatedTask.location_options | {"allow_control_characters"}

    data: str | None = None  # a folder or a file, in place of the hub
    encoding: str | None = None  # of `data`; by default Unicode is tried, then Windows-1252
    hub: str | None = None
    revision: str | None = None  # a branch, tag or commit of `hub`; by default its newest
    subset: str | None = None
    split: str = "test"
    shots_split: str | None = None  # without one, shots are other test items
    fixed_shots: bool = False  # use that split's first rows instead of sampling for each item
    allow_control_characters: bool = False  # read text that looks like damaged LaTeX

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "".encode(
                name or "utf-8"
            )  # this also refuses codecs that are not for text, like base64
        except (LookupError, ValueError):
            raise ValueError("no known text encoding has this name; try utf-8 or cp1251") from None
        return name

    def select(self, limit: int | None = None, seed: int = 0) -> Selection:
        records = self.records(self.split)
        rows, examples = self.rows_and_examples(records)
        ids = [str(row.get(self.id_column or "", index)) for index, row in enumerate(rows)]
        by_id = dict(zip(ids, rows, strict=True))
        if len(by_id) < len(ids):
            repeated = next(id for id, uses in Counter(ids).items() if uses > 1)
            raise DataError(f"{self.data or self.hub}: the id {repeated!r} is used twice.")
        commit = records[0].revision
        if self.revision and commit is None:
            raise revision_needs_hub(self.revision)

        copies = self._copies_among(examples, by_id)
        items = []
        for id in seeded_subset(ids, limit, seed):
            shots = self._shots(id, examples, copies.get(id, []), seed)
            items.append(Item(id, self.render(by_id[id], shots), by_id[id]))
        if self.data:
            self._warn_of_unused_columns(records, rows[0])
            self._warn_of_escapes(rows)

        hashed: list[object] = [rows, examples]
        if any(copies[id] not in ([], [by_id[id]]) for id in copies):
            # Answers to prompts whose shots were drawn without regard to copies are not reused.
            hashed.append("no item is its own shot")
        return Selection(items, digest(*hashed), commit, ids)

    def rows_and_examples(self, records: list[Record]) -> tuple[list[Row], list[Row]]:
        """The test rows, and the rows that shots come from."""
        rows = self.checked_rows(records)
        if not self.shots:
            return rows, []
        if not self.shots_split:
            return rows, rows
        return rows, self.checked_rows(self.records(self.shots_split))

    def columns(self) -> Columns:
        return self.required_columns

    def file_names(self, split: str) -> list[str]:
        """What the split's file may be called in a folder, without its ending."""
        return [split]

    def records(self, split: str) -> list[Record]:
        if self.data:
            names = self.file_names(split)
            is_main = split == self.split
            return read_local(
                self.data, self.subset, split, names, self.columns(), is_main, self.encoding
            )
        if self.hub:
            return read_hub(self.hub, self.subset, split, self.columns(), self.revision)
        raise ConfigError("This task needs its items: pass task.data=FILE.")

    def read_row(self, values: Row) -> Row:
        """The row to store for a record; ValueError if it is unusable."""
        return self.normalise(values)

    def checked_rows(self, records: list[Record]) -> list[Row]:
        rows = []
        for record in records:
            with errors_at(record.where):
                rows.append(self.read_row(record.values))
                check_characters(rows[-1])
        return rows

    def used_columns(self, records: list[Record], row: Row) -> set[str]:
        """The columns of the file that reach the prompt or the grader."""
        return {name for names in self.columns() for name in names} | row.keys()

    def column_advice(self, unused: list[str]) -> str:
        return "With task=custom, task.prompt= and task.answer_column= can name any column."

    def _warn_of_unused_columns(self, records: list[Record], row: Row) -> None:
        """Only the user can tell whether such a column is a part of the question."""
        filled: dict[str, None] = {}
        for record in records:
            for name, value in record.values.items():
                if name not in filled and not is_blank(value) and parsed(value) != []:
                    filled[name] = None
        used = self.used_columns(records, row)
        known = used | self.other_columns
        unused = [name for name in filled if name not in known and not ID_COLUMN.fullmatch(name)]
        if unused:
            logger.warning(
                "%s: the model is not shown the columns %s. The columns in use are %s, and the "
                "first prompt is %r. %s",
                self.data,
                ", ".join(unused),
                ", ".join(name for name in filled if name in used),
                self.render(row, [])[:SHOWN_PROMPT],
                self.column_advice(unused),
            )

    def _warn_of_escapes(self, rows: list[Row]) -> None:
        if self.allow_control_characters:
            return
        for number, row in enumerate(rows, 1):
            fault = suspected_escape(self.render(row, []))
            if fault:
                logger.warning("%s, item %d: %s. It is read as it is.", self.data, number, fault)
                return

    def _copies_among(self, examples: list[Row], rows: dict[str, Row]) -> dict[str, list[Row]]:
        """By id, the examples that ask an item's question, even under another id or answer."""
        if not examples:
            return {}
        by_question = defaultdict(list)
        for example in examples:
            by_question[self.render(example, [])].append(example)
        return {id: by_question[self.render(row, [])] for id, row in rows.items()}

    def _shots(self, id: str, examples: list[Row], copies: list[Row], seed: int) -> list[Row]:
        if not self.shots:
            return []
        drawn = examples[: self.shots + max(1, len(copies))]
        if not self.fixed_shots:
            drawn = Random(seed_from("shots", seed, id)).sample(examples, len(drawn))
        shots = [example for example in drawn if example not in copies][: self.shots]
        if len(shots) < self.shots:
            raise ConfigError(f"task.shots={self.shots}, but only {len(shots)} examples exist.")
        return shots
