"""Reads the answers that dParallel has published, which spare LBS's training from generating."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from dllm_bench.engine.arrays import Integers, answer_length
from dllm_bench.errors import DataError
from dllm_bench.models.card import MaskedCard
from dllm_bench.models.codec import Codec
from dllm_bench.models.loading import ModelLoader, is_same_model
from dllm_bench.models.spec import ModelSpec
from dllm_bench.router_training.prompts import hub_rows, plain_text
from dllm_bench.router_training.settings import PUBLISHED_ANSWERS, RouterSettings

logger = logging.getLogger(__name__)
QUESTION = "question"
ANSWER = "llm_response"
CURE = "generate the answers with routers.published_answers=false"
MAX_BAD_ROWS_IN_A_ROW = 100


def published_data_set(settings: RouterSettings, loader: ModelLoader) -> str | None:
    """The data set of this model's answers. A fine-tune, or another template, has none."""
    spec = loader.spec
    if spec.tokenizer or spec.chat_template is not True:
        return None
    if spec.source in PUBLISHED_ANSWERS:
        return settings.published_answers_of(spec.source)
    for model_id in PUBLISHED_ANSWERS:
        data_set = settings.published_answers_of(model_id)
        if data_set and is_same_model(loader, ModelSpec(source=model_id)):
            return data_set
    return None


def published_rows(data_set: str) -> Any:
    return hub_rows(data_set, None, [QUESTION, ANSWER], CURE)


def without_template(question: str, codec: Codec) -> str:
    """LLaDA's questions are published inside its chat template, and Dream's are not."""
    marker = "QUESTION"
    start = codec.tokenizer.bos_token or ""
    before, _, after = codec.chat_text([{"role": "user", "content": marker}]).partition(marker)
    before = before.removeprefix(start)
    text = question.removeprefix(start)
    if text.startswith(before) and text.rstrip().endswith(after.rstrip()):
        return text.removeprefix(before).rstrip().removesuffix(after.rstrip())
    return question


@dataclass(frozen=True)
class PublishedAnswers:
    data_set: str
    card: MaskedCard
    length: int
    excluded: set[str]

    def __iter__(self) -> Iterator[tuple[list[int], Integers]]:
        """Each prompt's tokens, with its answer cut or padded to the generation length."""
        added = self.card.codec.tokenizer.added_tokens_decoder
        special = {id for id, token in added.items() if token.special}
        faults: set[str] = set()
        bad_in_a_row = 0
        # Shuffled, because the rows may be ordered by source and training reads them in chunks.
        for row in published_rows(self.data_set).shuffle(seed=0, keep_in_memory=True):
            try:
                question, answer = self._read(row, special)
            except ValueError as fault:
                bad_in_a_row += 1
                if bad_in_a_row == MAX_BAD_ROWS_IN_A_ROW:
                    raise DataError(
                        f"{self.data_set} does not have the expected form: {fault}. "
                        f"Instead, {CURE}."
                    ) from None
                if str(fault) not in faults:
                    faults.add(str(fault))
                    logger.warning("Skipping each row of %s where %s.", self.data_set, fault)
                continue
            bad_in_a_row = 0
            # A published question may have an instruction around it, so equality is not enough.
            text = plain_text(question)
            if not any(item in text for item in self.excluded if item):
                yield self.card.codec.encode(question), answer

    def _read(self, row: dict[str, Any], special: set[int]) -> tuple[str, Integers]:
        """Raises ValueError for a row that cannot be used."""
        card = self.card
        for column in (QUESTION, ANSWER):
            if not (isinstance(row[column], str) and row[column].strip()):
                raise ValueError(f"{column} is empty or is not text")
        question = without_template(row[QUESTION], card.codec)
        if special & set(card.codec.tokenize(question)):
            raise ValueError(f"{QUESTION} is neither plain text nor in this model's chat template")
        tokens = np.array(card.codec.tokenize(row[ANSWER]))
        end = answer_length(tokens, card.end_ids)
        if special & set(tokens[:end].tolist()):
            raise ValueError(f"{ANSWER} has a special token before its end")
        tokens = tokens[: min(end + 1, self.length)]
        padding = (0, self.length - len(tokens))
        return question, np.pad(tokens, padding, constant_values=card.end_ids[0])
