"""Trains `tiny_gemma`: the stock DiffusionGemma architecture, small, on running totals.

Two aids prepare it for warm-up blocks, which the real model is not known to have had: some
blocks start from stale tokens, and some see the block before them live and not committed.
"""

import json
from pathlib import Path
from random import Random
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers import DiffusionGemmaConfig, DiffusionGemmaForBlockDiffusion, DynamicCache

from dllm_bench.models.networks.gemma_network import SLIDING, GemmaNetwork, additive, run_decoder
from dllm_bench.tasks.generated import GeneratedTask
from scripts.tiny_training.optimisation import optimise, place_numbers
from scripts.tiny_training.tiny_tokenizer import (
    END_OF_TURN,
    START,
    TRAINING_EXAMPLES,
    number_values,
    train_tokenizer,
    vocabulary_size,
)

CANVAS = 16  # tokens in a block
BLOCKS = 4
WINDOW = 24  # of sliding attention
EXAMPLES_PER_STEP = 12
STALE_SHARE = 0.2  # of the blocks start from stale tokens
PAIRED_SHARE = 0.2  # of the blocks see the block before them live
UNCONDITIONED_SHARE = 0.25  # of the blocks get no self-conditioning signal
ENTROPY_BOUND = 0.1
TEMPERATURE = 0.7
NEXT_TOKEN_WEIGHT = 0.5  # of the encoder's loss


def gemma_config(vocabulary: int, padding: int, end_ids: list[int]) -> Any:
    rope = {"rope_type": "default", "rope_theta": 1000.0}
    text = {
        "vocab_size": vocabulary,
        "hidden_size": 96,
        "intermediate_size": 192,
        "num_hidden_layers": 4,
        "layer_types": [SLIDING, "full_attention"] * 2,
        "sliding_window": WINDOW,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 24,
        "global_head_dim": 32,
        "num_global_key_value_heads": 4,
        "num_experts": 4,
        "top_k_experts": 2,
        "moe_intermediate_size": 16,
        "max_position_embeddings": 4096,
        "rope_parameters": {
            SLIDING: rope,
            "full_attention": rope | {"rope_type": "proportional", "partial_rotary_factor": 0.5},
        },
        "bos_token_id": None,
        "pad_token_id": padding,
        "eos_token_id": end_ids,
    }
    vision = {"model_type": "gemma4_vision", "num_hidden_layers": 0, "hidden_size": 8}
    vision |= {"patch_size": 1, "position_embedding_size": 1}
    return DiffusionGemmaConfig(text_config=text, vision_config=vision, canvas_length=CANVAS)


@torch.no_grad()
def initialise(module: Any, numbers: dict[int, int]) -> None:
    decoder = module.model.decoder
    torch.nn.init.normal_(decoder.embed_tokens.weight, std=0.08)
    place_numbers(decoder.embed_tokens.weight, numbers, noise=0.5, scale=0.03)
    for name, parameter in decoder.layers.named_parameters():
        if parameter.ndim > 1:
            torch.nn.init.normal_(parameter, std=0.6 * parameter.shape[-1] ** -0.5)
        # Attention is unscaled and every branch is normalised, so both start with small weights.
        elif any(part in name for part in ("q_norm", "post_attention", "layernorm_2.weight")):
            parameter.fill_(1.0 if "pre_" in name else 0.3)
        elif name.endswith("post_feedforward_layernorm.weight"):
            parameter.fill_(0.3)


def draw_clean(count: int) -> Tensor:
    """Which positions of each block hold real tokens: none, a random set, or roughly a prefix."""
    positions = torch.arange(CANVAS)
    shape = (count, BLOCKS, 1)
    scattered = torch.rand(count, BLOCKS, CANVAS) < torch.rand(shape)
    edge = torch.randint(0, CANVAS + 3, shape)
    ragged_end = edge + torch.randint(0, 8, shape)
    ragged = (positions < edge) | (scattered & (positions < ragged_end))
    pattern = torch.rand(shape)
    return torch.where(pattern < 0.3, scattered, ragged & (pattern > 0.45))


def draw_blocks(count: int, share: float, first_too: bool = False) -> Tensor:
    """Picks about this share of each example's blocks. (count, BLOCKS)"""
    picked = torch.rand(count, BLOCKS) < share
    if not first_too:
        picked[:, 0] = False
    return picked


def by_position(by_block: Tensor) -> Tensor:
    return by_block.repeat_interleave(CANVAS, dim=1)


def accepted_positions(probabilities: Tensor) -> Tensor:
    """The sampler accepts a position if the lower entropies of its block fit in the bound."""
    entropy = torch.special.entr(probabilities).sum(dim=-1).view(-1, BLOCKS, CANVAS)
    others = entropy[..., None, :]
    entropy_before = (others * (others < entropy[..., None])).sum(-1)
    return (entropy_before <= ENTROPY_BOUND).flatten(1)


def training_masks(prompt_length: int, paired: Tensor, dtype: torch.dtype) -> dict[str, Tensor]:
    """All blocks train in one pass, over a cache of the whole clean text."""
    cached = prompt_length + BLOCKS * CANVAS
    live = prompt_length + torch.arange(BLOCKS * CANVAS)
    keys = torch.cat([torch.arange(cached), live])
    is_live = torch.arange(len(keys)) >= cached
    start = (live - (live - prompt_length) % CANVAS)[:, None]
    first_live = start - CANVAS * by_position(paired)[:, :, None]
    visible = torch.where(
        is_live, (keys >= first_live) & (keys < start + CANVAS), keys < first_live
    )
    return {
        "full_attention": additive(visible, dtype),
        SLIDING: additive(visible & (keys > start - WINDOW), dtype),
    }


class Trainer:
    def __init__(self, task: GeneratedTask, seed: int) -> None:
        torch.manual_seed(seed)
        self.task = task
        self.random = Random(seed)
        texts = (text for _ in range(TRAINING_EXAMPLES) for text in self._texts())
        self.tokenizer: Any = train_tokenizer(texts)
        self.padding = self.tokenizer.eos_token_id
        self.end_ids = [self.padding, self.tokenizer.get_vocab()[END_OF_TURN]]
        self.vocabulary = vocabulary_size(self.tokenizer)
        config = gemma_config(self.vocabulary, self.padding, self.end_ids)
        self.module: Any = DiffusionGemmaForBlockDiffusion(config)
        initialise(self.module, number_values(self.tokenizer))
        self.network = GemmaNetwork(self.module)

    def _texts(self) -> tuple[str, str]:
        row = self.task.training_row(self.random)
        return self.task.render(row, []), self.task.worked_answer(row, self.random)

    def _examples(self) -> tuple[Tensor, Tensor]:
        encode = self.tokenizer.backend_tokenizer.encode
        prompts = []
        answers = []
        for _ in range(EXAMPLES_PER_STEP):
            prompt, answer = self._texts()
            prompts.append(encode(START + prompt + END_OF_TURN).ids)
            ids = encode(answer + END_OF_TURN).ids
            answers.append(ids + [self.padding] * (BLOCKS * CANVAS - len(ids)))
        return torch.tensor(prompts), torch.tensor(answers)

    def loss(self) -> Tensor:
        prompts, answers = self._examples()
        count, length = prompts.shape
        cache = DynamicCache()  # it keeps every key; the masks apply the window
        encoder = self.module.model.encoder.language_model
        encoded = encoder(input_ids=torch.cat([prompts, answers], dim=1), cache=cache)
        next_tokens = self.network.logits(encoded.last_hidden_state[:, length - 1 : -1])
        masks = training_masks(length, draw_blocks(count, PAIRED_SHARE), next_tokens.dtype)
        positions = length + torch.arange(BLOCKS * CANVAS)[None]

        def logits_of(tokens: Tensor, clean: Tensor, signal: Tensor) -> Tensor:
            noisy = torch.where(clean, tokens, torch.randint_like(tokens, self.vocabulary))
            return self.network.logits(
                run_decoder(self.module, noisy, signal, positions, cache, masks)
            )

        # A stale block holds the right words in the wrong places, as after a wrong guess at the
        # length of the text before it.
        shifted = torch.stack(
            [answer.roll(self.random.choice([-2, -1, -1, 1, 1, 2])) for answer in answers]
        )
        sources = torch.where(by_position(draw_blocks(count, STALE_SHARE)), shifted, answers)
        clean = draw_clean(count).flatten(1)
        with torch.no_grad():
            # One step of the sampler, to get a signal and the positions that it would accept.
            no_signal = torch.zeros(count, BLOCKS * CANVAS, self.network.width)
            probabilities = (logits_of(sources, clean, no_signal) / TEMPERATURE).softmax(dim=-1)
            stepped = ~by_position(draw_blocks(count, UNCONDITIONED_SHARE, first_too=True))
            signal = self.network.soft_embedding(probabilities) * stepped[..., None]
            clean = clean | (accepted_positions(probabilities) & stepped)
        denoised = logits_of(sources, clean, signal)
        denoising_loss = functional.cross_entropy(denoised.flatten(0, 1), answers.flatten())
        next_token_loss = functional.cross_entropy(next_tokens.flatten(0, 1), answers.flatten())
        return denoising_loss + NEXT_TOKEN_WEIGHT * next_token_loss

    def save(self, folder: Path) -> None:
        self.module.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder, save_jinja_files=False)
        tokens = {"eos_token_id": self.end_ids, "pad_token_id": self.padding}
        (folder / "generation_config.json").write_text(json.dumps(tokens, indent=2) + "\n")


def train(task: GeneratedTask, folder: Path, steps: int, seed: int) -> None:
    trainer = Trainer(task, seed)
    layers = trainer.module.model.decoder.layers
    optimise(trainer.module, layers, trainer.loss, lambda: trainer.save(folder), steps)
