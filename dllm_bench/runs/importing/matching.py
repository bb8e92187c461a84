"""Finds the item that each imported row answers."""

import re
import unicodedata
from collections import defaultdict

from dllm_bench.errors import DataError
from dllm_bench.runs.importing.rows import AnswerRow, question_in
from dllm_bench.tasks.base import Item, Selection, Task
from dllm_bench.tasks.files import errors_at
from dllm_bench.tasks.lm_eval import LmEval
from dllm_bench.tasks.values import integer

PLAIN_QUOTES = str.maketrans("‘’“”", "''\"\"")
WORD_OR_SIGN = re.compile(r"\w+|\S")
SHOWN_VALUE = 60  # characters


def words_of(text: str) -> str:
    """Equal for copies that differ in spacing, case or quotes. A space surrounds every word."""
    plain = unicodedata.normalize("NFKC", text).casefold().translate(PLAIN_QUOTES)
    return f" {' '.join(WORD_OR_SIGN.findall(plain))} "


class Matcher:
    """A row's id, index and question must all name the same item."""

    def __init__(self, task: Task, selection: Selection) -> None:
        self._task = task
        self._items = {item.id: item for item in selection.items}
        self._data_order = selection.data_order
        self._questions: dict[str, str] = {}  # by id, for the items that have one in words
        self._by_words: defaultdict[str, set[str]] = defaultdict(set)
        for item in selection.items:
            self._by_words[words_of(item.prompt)].add(item.id)
            question = question_in(item.row)
            if question:
                self._questions[item.id] = words_of(question)
                self._by_words[self._questions[item.id]].add(item.id)

    def responses(self, rows: list[AnswerRow]) -> dict[str, AnswerRow]:
        """By their items' ids."""
        found: dict[str, AnswerRow] = {}
        for row in rows:
            with errors_at(row.where):
                item = self._item_of(row)
                self._check_letters(item, row)
            if item.id in found:
                raise DataError(
                    f"{row.where}: item {item.id} already has an answer, in "
                    f"{found[item.id].where}. Import each sample with a seed= of its own."
                )
            found[item.id] = row
        return found

    def _item_of(self, row: AnswerRow) -> Item:
        ids: set[str] = set()
        for key, (column, value) in row.keys.items():
            # A puzzle's numbers can be put into any words, so those cannot contradict its index.
            if key == "question" and ids and not self._questions:
                continue
            named = self._named_by(key, value, ids)
            if not named:
                raise ValueError(
                    f"its {column}, {value[:SHOWN_VALUE]!r}, matches no item of the task. "
                    f"{self._advice(key, row)}"
                )
            if ids and ids.isdisjoint(named):
                raise ValueError(
                    f"its {column} is that of item {min(named)}, but its other columns name item "
                    f"{min(ids)}. To match by that column alone, pass {key}_column={column}"
                )
            ids = ids & named if ids else named
        if len(ids) > 1:
            raise ValueError(
                f"items {' and '.join(sorted(ids)[:2])} both have its question. Give the rows an "
                "id or an index, and name it with id_column= or index_column="
            )
        return self._items[ids.pop()]

    def _named_by(self, key: str, value: str, expected: set[str]) -> set[str]:
        if key == "id":
            return {value} & self._items.keys()
        if key == "index":
            index = integer(value)
            return {self._data_order[index]} if 0 <= index < len(self._data_order) else set()
        return self._asking(words_of(value), expected)

    def _asking(self, text: str, expected: set[str]) -> set[str]:
        """The items whose question is the text, or else is its last, after any shots."""
        if text in self._by_words:
            return set(self._by_words[text])
        confirmed = {id for id in expected & self._questions.keys() if self._questions[id] in text}
        if confirmed:
            return confirmed
        inside = [question for question in self._questions.values() if question in text]
        if not inside:
            return set()
        last = max(inside, key=lambda words: (text.rfind(words) + len(words), len(words)))
        return set(self._by_words[last])

    def _advice(self, key: str, row: AnswerRow) -> str:
        if not self._data_order:
            sentences = ["This task generates its items, so give their file as task.data=FILE"]
        elif key == "index":
            sentences = [f"An index counts the data's rows from 0 to {len(self._data_order) - 1}"]
        elif key == "id":
            sentences = [f"The first item's id is {self._data_order[0]}"]
        else:
            sentences = ["Check task= and its data"]
        others = [f"{other}_column={row.keys[other][0]}" for other in row.keys if other != key]
        if others:
            sentences.append(f"To match by one column alone, pass {' or '.join(others)}")
        return ". ".join(sentences)

    def _check_letters(self, item: Item, row: AnswerRow) -> None:
        """Another code base's letter would be graded against an option that it never meant."""
        if not (isinstance(self._task, LmEval) and "options" in item.row):
            return
        _, question = row.keys.get("question", ("", ""))
        if words_of(question) != words_of(item.prompt):
            raise ValueError(
                "this task letters the options in an order of its own, so the row must hold our "
                "prompt. Otherwise use task=custom, with a file of the items as they were lettered"
            )
