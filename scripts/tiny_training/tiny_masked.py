"""Trains `tiny_masked`, a masked diffusion model in LLaDA's checkpoint format."""

import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import save_file
from torch.nn import functional
from transformers import PreTrainedTokenizerFast

from dllm_bench.models.families.formats import LLADA, checkpoint_tensors, read_layout
from dllm_bench.models.networks.transformer import Transformer
from dllm_bench.models.segment import Segment
from dllm_bench.tasks.generated import GeneratedTask
from scripts.tiny_training.optimisation import optimise, place_numbers
from scripts.tiny_training.tiny_tokenizer import (
    END_OF_TURN,
    MASK,
    PADDING,
    START,
    TRAINING_EXAMPLES,
    number_values,
    train_tokenizer,
    vocabulary_size,
)


@dataclass(frozen=True)
class Source:
    task: GeneratedTask
    gen_length: int
    examples_per_step: int

    def example(self, random: Random) -> tuple[str, str]:
        row = self.task.training_row(random)
        return self.task.render(row, []), self.task.worked_answer(row, random)


def llada_config(tokenizer: PreTrainedTokenizerFast) -> dict[str, Any]:
    vocabulary = vocabulary_size(tokenizer)
    return {
        **{key: allowed[0] for key, allowed in LLADA.implemented.items() if allowed[0] is not None},
        "architectures": ["LLaDAModelLM"],
        "model_type": "llada",
        "d_model": 128,
        "n_layers": 5,
        "n_heads": 4,
        "n_kv_heads": 4,
        "mlp_hidden_size": 256,
        "include_qkv_bias": False,
        "rope_theta": 1000.0,
        "rms_norm_eps": 1e-5,
        "max_sequence_length": 4096,
        "vocab_size": vocabulary,
        "embedding_size": vocabulary,
        "mask_token_id": tokenizer.convert_tokens_to_ids(MASK),
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": tokenizer.eos_token_id,
    }


def draw_mask(
    is_number: NDArray[np.bool_], answer_length: int, random: np.random.Generator
) -> NDArray[np.bool_]:
    """One of three patterns: numbers only, LLaDA's uniform one, or the one that decoding meets."""
    pattern = random.random()
    masked = random.random(len(is_number)) < random.random()
    if pattern < 0.25:
        masked = is_number & (random.random(len(is_number)) < 0.5)
    if pattern < 0.45:
        masked[random.integers(answer_length)] = True
        return masked
    # As in decoding: a clean prefix, then a partly masked stretch, then only masks.
    edge = max(0, int(random.integers(-3, answer_length)))
    masked[:edge] = False
    masked[edge] = True
    masked[edge + random.integers(1, 20) :] = True
    return masked


class Batches:
    def __init__(self, sources: list[Source], seed: int) -> None:
        self.sources = sources
        self.text_random = Random(seed)
        self.mask_random = np.random.default_rng(seed)
        self.tokenizer = train_tokenizer(
            text
            for source in sources
            for _ in range(TRAINING_EXAMPLES)
            for text in source.example(self.text_random)
        )
        self._number_ids = list(number_values(self.tokenizer))

    def _example(self, source: Source) -> tuple[Segment, NDArray[np.int64]]:
        """A partly masked text, and the true tokens of its masks."""
        backend: Any = self.tokenizer.backend_tokenizer
        prompt, answer = source.example(self.text_random)
        prompt_ids = backend.encode(START + prompt + END_OF_TURN).ids
        answer_ids = backend.encode(answer + END_OF_TURN).ids
        # Now and then a longer canvas, so that other lengths work too.
        length = source.gen_length + self.text_random.choice([0] * 14 + [16, 32])
        canvas = np.full(length, backend.token_to_id(PADDING))
        canvas[: len(answer_ids)] = answer_ids
        masked = draw_mask(np.isin(canvas, self._number_ids), len(answer_ids), self.mask_random)
        tokens = np.concatenate([prompt_ids, np.where(masked, backend.token_to_id(MASK), canvas)])
        rows = len(prompt_ids) + np.flatnonzero(masked)
        return Segment(tokens, rows), canvas[masked]

    def loss(self, network: Transformer) -> torch.Tensor:
        examples = [
            self._example(source)
            for source in self.sources
            for _ in range(source.examples_per_step)
        ]
        examples.sort(key=lambda example: len(example[0].tokens))
        targets = [target for _, target in examples]
        # The leftmost masks are the ones that get committed, so they weigh most.
        weights = torch.cat([1 / (1 + torch.arange(len(target)) / 6) for target in targets])
        logits = network([segment for segment, _ in examples])
        losses = functional.cross_entropy(
            logits, torch.from_numpy(np.concatenate(targets)), reduction="none"
        )
        return (losses * weights).sum() / weights.sum()


def save(network: Transformer, tokenizer: PreTrainedTokenizerFast, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    tensors = {name: view.bfloat16() for name, view in checkpoint_tensors(network, LLADA).items()}
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    (folder / "config.json").write_text(json.dumps(llada_config(tokenizer), indent=2) + "\n")
    tokenizer.save_pretrained(folder, save_jinja_files=False)


def train(sources: list[Source], folder: Path, steps: int, seed: int) -> None:
    torch.manual_seed(seed)
    batches = Batches(sources, seed)
    network = Transformer(read_layout(llada_config(batches.tokenizer)).architecture)
    numbers = number_values(batches.tokenizer)
    torch.nn.init.normal_(network.embedding.weight, std=0.5)
    place_numbers(network.embedding.weight, numbers, noise=0.5, scale=0.2)
    place_numbers(network.head.weight, numbers, noise=0.3, scale=0.03)
    write = partial(save, network, batches.tokenizer, folder)
    optimise(network, network.layers, partial(batches.loss, network), write, steps)
