"""Keeps an lm-eval item out of its own shots, which lm-eval does only for some of its configs."""

from collections import defaultdict
from typing import Any

from dllm_bench.errors import ConfigError
from dllm_bench.graders.base import Row
from dllm_bench.hashing import digest


class OtherItemSampler:
    """Stands in for a task's sampler, and draws as it does unless that could leak the answer."""

    def __init__(self, task: Any) -> None:
        self._task = task
        self._sampler = task.sampler
        self.df = task.sampler.df
        self.set_rnd = task.sampler.set_rnd
        self.item: Row = {}  # the item that the next shots are for
        split = task.config.test_split or task.config.validation_split
        self._source_columns = task.dataset[split].column_names if split in task.dataset else []
        self._examples: dict[str, list[Row]] = defaultdict(list)
        for example in self.df:
            for key in self._keys(example, task.fewshot_cfg.doc_to_text):
                self._examples[key].append(example)

    def _keys(self, doc: Row, template: Any = None) -> list[str]:
        """Two rows pose the same problem if they share a key."""
        task = self._task
        question = [task.doc_to_text(doc, template)]
        if task.OUTPUT_TYPE == "multiple_choice":
            question.append(sorted(task.doc_to_choice(doc)))
        keys = [digest(question)]
        # GPQA shuffles its options into the text, but keeps the columns of its source.
        if self._source_columns and all(column in doc for column in self._source_columns):
            keys.append(digest("source", [doc[column] for column in self._source_columns]))
        return keys

    def copies_of(self, doc: Row) -> list[Row]:
        copies = {id(row): row for key in self._keys(doc) for row in self._examples.get(key, [])}
        return list(copies.values())

    def would_leak(self, doc: Row) -> bool:
        """Whether lm-eval's own draw could show this item solved. It drops only equal rows."""
        task = self._task
        is_told = task.OUTPUT_TYPE == "multiple_choice"
        is_told = is_told or task.fewshot_cfg.split == task.config.test_split
        return any(copy != doc or not is_told for copy in self.copies_of(doc))

    def sample(self, n: int, eval_doc: Row | None = None) -> list[Row]:
        copies = self.copies_of(self.item)
        others = len(self.df) - len(copies)
        if others < n:
            raise ConfigError(
                f"task.shots={n}, but lm-eval's {self._task.task_name} has only {others} examples "
                "besides the item itself."
            )
        if n < len(self.df) and not self.would_leak(self.item):
            return list(self._sampler.sample(n, eval_doc=eval_doc))
        drawn = self._sampler.sample(n + len(copies))
        return [example for example in drawn if example not in copies][:n]
