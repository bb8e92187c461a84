"""Tasks that make their own items from a seed, unless `task.data` names a file."""

from abc import abstractmethod
from random import Random
from typing import Any

from pydantic import Field

from dllm_bench.errors import ConfigError
from dllm_bench.graders.base import Row
from dllm_bench.hashing import digest, seed_from
from dllm_bench.tasks.base import Item, Selection
from dllm_bench.tasks.dataset import DatasetTask
from dllm_bench.tasks.files import Record
from dllm_bench.tasks.revisions import revision_needs_hub

HELD_OUT_ONE_IN = 5
MAX_FAILED_DRAWS = 20_000  # draws in a row without a new item
MAX_ITEMS = 100_000
MAX_TOTAL_SHOTS = 1_000_000  # every item has shots of its own generated
DREAM_EXAMPLES = 8  # Dream's files begin with their few-shot examples


class GeneratedTask(DatasetTask):
    """A hash of each problem puts it on the test side or the training side, whatever the seed."""

    location_options = DatasetTask.location_options | {"size"}
    has_numeric_answers = True

    size: int = Field(200, ge=1, le=MAX_ITEMS)  # items generated when no limit is given

    @abstractmethod
    def draw(self, random: Random) -> Row:
        """Generate a random problem with its solution."""

    @abstractmethod
    def essence(self, row: Row) -> Any:
        """A key that is equal for rows that pose the same problem."""

    @abstractmethod
    def worked_answer(self, row: Row, random: Random) -> str:
        """A right answer, in the words that the tiny models are trained on."""

    def is_test(self, row: Row) -> bool:
        return seed_from("held out", self.essence(row)) % HELD_OUT_ONE_IN == 0

    def training_row(self, random: Random) -> Row:
        for _ in range(MAX_FAILED_DRAWS):
            row = self.draw(random)
            if not self.is_test(row):
                return row
        raise ConfigError("These task options leave no problems to use as examples.")

    def select(self, limit: int | None = None, seed: int = 0) -> Selection:
        if self.data or self.hub:
            return super().select(limit, seed)
        if self.revision:
            raise revision_needs_hub(self.revision)
        random = Random(seed_from("items", seed))
        wanted = limit or self.size
        option = "limit" if limit else "task.size"
        self._check_amount(option, wanted)
        items: dict[str, Item] = {}
        misses = 0
        while len(items) < wanted:
            row = self.draw(random)
            id = digest(self.essence(row))[:12]
            if id in items or not self.is_test(row):
                misses += 1
                if misses > MAX_FAILED_DRAWS:
                    raise ConfigError(
                        f"These task options give only {len(items)} distinct test items, "
                        f"not {wanted}. Lower {option}."
                    )
                continue
            for_shots = Random(seed_from("shots", seed, id))
            shots = [self.training_row(for_shots) for _ in range(self.shots)]
            items[id] = Item(id, self.render(row, shots), row)
            misses = 0
        return Selection(list(items.values()), "generated")

    def _check_amount(self, option: str, items: int) -> None:
        if items > MAX_ITEMS:
            raise ConfigError(
                f"{option}={items} is too large: this task generates its items, "
                f"and makes at most {MAX_ITEMS:,}."
            )
        if items * self.shots > MAX_TOTAL_SHOTS:
            raise ConfigError(
                f"{option}={items} with task.shots={self.shots} needs {items * self.shots:,} "
                f"generated examples, and at most {MAX_TOTAL_SHOTS:,} are made. Lower either."
            )

    def is_dream_file(self, records: list[Record]) -> bool:
        return False

    def rows_and_examples(self, records: list[Record]) -> tuple[list[Row], list[Row]]:
        rows = self.checked_rows(records)
        if len(rows) > DREAM_EXAMPLES and self.is_dream_file(records):
            return rows[DREAM_EXAMPLES:], rows[:DREAM_EXAMPLES]
        examples = rows if self.shots else []
        return rows, examples
