"""Makes the routers' training examples with the frozen model, a chunk of prompts at a time."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from dllm_bench.decoders.fast_dllm import FastDllm
from dllm_bench.engine.arrays import Integers
from dllm_bench.engine.loop import Engine
from dllm_bench.engine.masked.statistics import Distribution
from dllm_bench.engine.results import Prompt
from dllm_bench.engine.sequence import BAD_LOGITS
from dllm_bench.engine.settings import EngineSettings
from dllm_bench.errors import DecodeError
from dllm_bench.hashing import digest, seed_from
from dllm_bench.models.model import MaskedModel
from dllm_bench.models.segment import Segment
from dllm_bench.router_training.replay import Recorded, Recorder, Replay, Step
from dllm_bench.routers.features import block_confidences, lps_features, normalised

Arrays = dict[str, np.ndarray]
Answers = dict[str, Integers]  # by `prompt_key`
TRAIN, VALIDATION, TEST = range(3)
THRESHOLD = 0.9
MAX_LOSS = 50.0


def split_of(prompt: Prompt) -> int:
    """80/10/10 by prompt, so that all the examples from one answer are in one split."""
    group, place = divmod(int(prompt.id), 10)
    # The sources alternate, so fixed places in each group could give a split only one source.
    return {8: VALIDATION, 9: TEST}.get((place + seed_from("split", group)) % 10, TRAIN)


def padded(values: np.ndarray, length: int) -> np.ndarray:
    return np.pad(values, [(0, length - len(values))] + [(0, 0)] * (values.ndim - 1))


def stacked(examples: list[dict[str, Any]]) -> Arrays:
    arrays = {key: np.stack([row[key] for row in examples]) for key in examples[0]}
    return {key: a.astype(np.float32) if a.dtype == np.float64 else a for key, a in arrays.items()}


def prompt_key(prompt: Prompt) -> str:
    return digest(prompt.token_ids)[:32]


@dataclass(frozen=True)
class ExampleMaker:
    model: MaskedModel
    settings: EngineSettings
    block_length: int

    def make(
        self, prompts: list[Prompt], known: Answers, lbs_masks: int | None
    ) -> tuple[Answers, Arrays]:
        """The answers that had to be generated, and the examples for LBS or else for LPS."""
        new = {prompt_key(prompt): prompt for prompt in prompts if prompt_key(prompt) not in known}
        recorder = Recorder(block_length=self.block_length, threshold=THRESHOLD)
        decoder = (
            FastDllm(block_length=self.block_length, threshold=THRESHOLD) if lbs_masks else recorder
        )
        results = Engine(self.model, decoder, self.settings).run_all([*new.values()])
        generated = {key: np.array(r.token_ids) for key, r in zip(new, results, strict=True)}
        by_key = known | generated
        answers = np.array([by_key[prompt_key(prompt)] for prompt in prompts])
        if lbs_masks:
            return generated, self.masked(prompts, answers, lbs_masks)
        return generated, self.replayed(prompts, answers, recorder._predictions)

    def replayed(
        self, prompts: list[Prompt], answers: Integers, recorded: Recorded | None = None
    ) -> Arrays:
        """The examples for LPS and Learn2PD's filter: one for each step of the replay."""
        replay = Replay(block_length=self.block_length, threshold=THRESHOLD)
        replay._predictions = recorded or {}
        replay._answers = dict(zip((prompt.id for prompt in prompts), answers, strict=True))
        Engine(self.model, replay, self.settings).run_all(prompts)
        return stacked(
            [
                self._replay_example(step) | {"split": split_of(prompt)}
                for prompt in prompts
                for step in replay._steps[prompt.id]
            ]
        )

    def _replay_example(self, step: Step) -> dict[str, Any]:
        size = self.block_length
        block = step.prediction
        features = lps_features(block[step.is_open], block.positions, self.model.card.vocabulary)
        return {
            "features": padded(features, size),
            "is_final": padded(step.is_final, size),
            "confidences": block_confidences(block, size),
            "is_open": padded(step.is_open, size),
        }

    def masked(self, prompts: list[Prompt], answers: Integers, repeats: int) -> Arrays:
        """The examples for LBS. One block is masked at a random ratio, and all later ones fully."""
        examples = []
        for prompt, answer in zip(prompts, answers, strict=True):
            random = np.random.default_rng(seed_from(self.settings.seed, "lbs", prompt.id))
            for _ in range(repeats):
                example = self._masked_example(prompt, answer, self._draw_masks(answer, random))
                examples.append(example | {"split": split_of(prompt)})
        return stacked(examples)

    def _draw_masks(self, answer: Integers, random: np.random.Generator) -> Integers:
        positions = np.arange(len(answer))
        block_count = math.ceil(len(answer) / self.block_length)
        start = self.block_length * random.integers(block_count)
        draws = random.random(len(answer))
        ratio = random.random()
        is_later = positions >= start + self.block_length
        is_masked = is_later | ((positions >= start) & (draws < ratio))
        return positions[is_masked] if is_masked.any() else positions[start : start + 1]

    @torch.inference_mode()
    def _masked_example(self, prompt: Prompt, answer: Integers, masks: Integers) -> dict[str, Any]:
        card = self.model.card
        device = self.model.device
        tokens = np.concatenate([prompt.token_ids, answer])
        tokens[len(prompt.token_ids) + masks] = card.mask_id
        logits = self.model.network([Segment(tokens, len(prompt.token_ids) + masks - card.shift)])
        distribution = Distribution(logits, torch.tensor([card.mask_id], device=device))
        if not distribution.top_logit.isfinite().all():
            raise DecodeError(BAD_LOGITS)
        distribution.token = torch.from_numpy(answer[masks]).to(device)
        columns = {
            "entropy": normalised(distribution.entropy.cpu().numpy(), card.vocabulary),
            "top": distribution.top_token.cpu().numpy(),
            "loss": (-distribution.confidence.log()).clamp(max=MAX_LOSS).cpu().numpy(),
            "is_real": np.ones(len(masks), dtype=bool),
        }
        return {key: padded(values, len(answer)) for key, values in columns.items()}
