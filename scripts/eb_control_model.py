"""The scripted model of EB-Decode's positive control. results/simulations.md has its rules."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from dllm_bench.engine.arrays import Flags, Floats, Integers
from dllm_bench.hashing import seed_from
from dllm_bench.models.loading import ModelLoader
from dllm_bench.models.model import MaskedModel
from dllm_bench.models.segment import Segment

LENGTH = 96
BLOCK_LENGTH = 32
PLANTED = 12
PLANTED_SPAN = 16  # so no gap between planted positions exceeds EB-Decode's 5
LONGEST_REACH = 16
DECOY_SHARE = 0.15
FILLER = 4  # the first token after the special ones; no answer holds it

SURE = (0.92, 0.99)
# Below 1/e, so that LBS's loss exceeds 1 here and its target is the planted positions alone.
DOUBTFUL = (0.10, 0.28)
LEADING = 0.30
# The runner-up's probability over the top token's: the only sign of a wrong doubtful token.
RIVAL_WHEN_RIGHT = (0.02, 0.30)
RIVAL_WHEN_WRONG = (0.65, 0.95)


@dataclass(frozen=True)
class Script:
    """What the model knows of one prompt. Each array has a value for each answer position."""

    answer: Integers
    mistake: Integers
    is_planted: Flags
    is_decoy: Flags
    is_helped: Flags  # sure once it is right and the planted positions are committed
    reach: Integers  # the top token is right when at most this many masks precede it
    confidence_draw: Floats
    rival_draw: Floats

    @classmethod
    def of(cls, prompt_ids: Sequence[int], vocabulary: int) -> "Script":
        random = np.random.default_rng(seed_from("eb control", prompt_ids))
        words = vocabulary - FILLER - 1
        answer = random.integers(words, size=LENGTH)
        mistake = (answer + random.integers(1, words, size=LENGTH)) % words
        start = random.integers(BLOCK_LENGTH, LENGTH - PLANTED_SPAN + 1)
        is_planted = np.zeros(LENGTH, dtype=bool)
        is_planted[start + random.choice(PLANTED_SPAN, PLANTED, replace=False)] = True
        return cls(
            answer=FILLER + 1 + answer,
            mistake=FILLER + 1 + mistake,
            is_planted=is_planted,
            is_decoy=~is_planted & (random.random(LENGTH) < DECOY_SHARE),
            is_helped=random.random(LENGTH) < 0.5,
            reach=random.integers(LONGEST_REACH, size=LENGTH),
            confidence_draw=random.random(LENGTH),
            rival_draw=random.random(LENGTH),
        )

    def top_two(self, is_masked: Flags) -> tuple[Integers, Floats]:
        """The two likeliest tokens at each position, and their probabilities: (LENGTH, 2) each."""
        masks_before: Integers = np.cumsum(is_masked) - is_masked
        is_right = self.is_planted | (masks_before <= self.reach)
        # A left-to-right block never meets a decoy, so the answers that routers learn are right.
        is_decoy = self.is_decoy & (masks_before >= BLOCK_LENGTH)
        has_clues = not is_masked[self.is_planted].any()
        is_helped = has_clues & is_right & (self.is_helped | (masks_before == 0))
        is_sure = self.is_planted | is_decoy | is_helped

        # The first mask is right and leads the doubtful ones, so a forced commit is never wrong.
        doubt = np.where(masks_before == 0, LEADING, between(DOUBTFUL, self.confidence_draw))
        confidence = np.where(is_sure, between(SURE, self.confidence_draw), doubt)
        ratio = np.where(
            is_right,
            between(RIVAL_WHEN_RIGHT, self.rival_draw),
            between(RIVAL_WHEN_WRONG, self.rival_draw),
        )
        rival = np.where(is_sure, (1 - confidence) / 2, ratio * confidence)
        wrong = np.where(is_decoy, FILLER, self.mistake)
        tokens = np.where(is_right, [self.answer, wrong], [wrong, self.answer])
        return tokens.T, np.stack([confidence, rival], axis=1)


def between(bounds: tuple[float, float], draw: Floats) -> Floats:
    low, high = bounds
    return low + draw * (high - low)


class ScriptedNetwork:
    def __init__(self, embeddings: Tensor, vocabulary: int, mask_id: int) -> None:
        self._embeddings = embeddings
        self._vocabulary = vocabulary
        self._mask_id = mask_id
        self._scripts: dict[bytes, Script] = {}

    def __call__(self, segments: Sequence[Segment], /) -> Tensor:
        top_two = [self._top_two(segment) for segment in segments]
        tokens = torch.from_numpy(np.concatenate([ids for ids, _ in top_two]))
        probabilities = torch.from_numpy(np.concatenate([shares for _, shares in top_two]))
        # All tokens but these two and the mask share the rest equally.
        rest = (1 - probabilities.sum(dim=1, keepdim=True)) / (self._vocabulary - 3)
        logits = rest.log().float().repeat(1, self._vocabulary)
        return logits.scatter_(1, tokens, probabilities.log().float())

    def new_cache(self, length: int) -> Tensor:
        raise NotImplementedError("The scripted model has no cache.")

    def token_embeddings(self) -> Tensor:
        return self._embeddings

    def _top_two(self, segment: Segment) -> tuple[Integers, Floats]:
        prompt = segment.tokens[:-LENGTH]
        canvas = segment.tokens[-LENGTH:]
        key = prompt.tobytes()
        if key not in self._scripts:
            self._scripts[key] = Script.of(prompt.tolist(), self._vocabulary)
        tokens, probabilities = self._scripts[key].top_two(canvas == self._mask_id)
        positions = segment.rows - len(prompt)
        return tokens[positions], probabilities[positions]


class ScriptedLoader(ModelLoader):
    """Keeps a real model's tokenizer and input embeddings, and replaces its network."""

    def load(self) -> MaskedModel:
        model = super().load()
        assert isinstance(model, MaskedModel)
        embeddings = model.network.token_embeddings()
        card = model.card
        return replace(model, network=ScriptedNetwork(embeddings, card.vocabulary, card.mask_id))
