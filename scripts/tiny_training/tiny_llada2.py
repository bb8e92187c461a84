"""Trains `tiny_llada2`, a block-causal mixture of experts in LLaDA-2's checkpoint format.

Each noisy block sees the clean blocks before it. It learns to fill its masks, and to correct its
wrong tokens. No decoder takes part in the training.
"""

import json
import math
from collections import defaultdict
from pathlib import Path
from random import Random
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional

from dllm_bench.models.families.formats import checkpoint_tensors
from dllm_bench.models.families.llada2 import LLADA2, MODEL_TYPE, read_llada2
from dllm_bench.models.networks.attention import Group
from dllm_bench.models.networks.experts import ExpertLayer
from dllm_bench.models.networks.transformer import PlainPass, Transformer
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

EXAMPLES_PER_STEP = 16
BLOCK_LENGTHS = (16, 16, 16, 32)  # each step draws one
DRAFT_SHARE = 0.5  # of the blocks hold wrong tokens
MAX_WRONG_SHARE = 0.3  # of such a block's tokens
KEPT_WEIGHT = 0.25  # in the loss, of a token that is already right
BALANCING_RATE = 0.001


def llada2_config(vocabulary: int, padding: int) -> dict[str, Any]:
    return {
        **{key: allowed[0] for key, allowed in LLADA2.implemented.items()},
        "architectures": ["LLaDA2MoeModelLM"],
        "model_type": MODEL_TYPE,
        "hidden_size": 96,
        "num_hidden_layers": 4,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 32,
        "partial_rotary_factor": 0.5,
        "rotary_dim": 16,
        "intermediate_size": 192,
        "first_k_dense_replace": 1,
        "num_experts": 8,
        "num_experts_per_tok": 2,
        "num_shared_experts": 2,
        "moe_intermediate_size": 48,
        "n_group": 2,
        "topk_group": 1,
        "routed_scaling_factor": 2.5,
        "rope_theta": 200.0,
        "rms_norm_eps": 1e-6,
        "max_position_embeddings": 4096,
        "vocab_size": vocabulary,
        "pad_token_id": padding,
    }


@torch.no_grad()
def balance_experts(router: Any, _: object, output: tuple[Tensor, ...]) -> None:
    """Raises the bias of the experts that were chosen less than the others."""
    loads = output[-1].flatten().bincount(minlength=router.num_experts).float()
    router.e_score_correction_bias += BALANCING_RATE * (loads.mean() - loads).sign()


def initialise(network: Transformer, numbers: dict[int, int]) -> None:
    nn.init.normal_(network.embedding.weight, std=0.5)
    place_numbers(network.embedding.weight, numbers, noise=0.5, scale=0.2)
    place_numbers(network.head.weight, numbers, noise=0.3, scale=0.03)
    for layer in network.layers:
        if isinstance(layer, ExpertLayer):
            for weight in layer.mixture.parameters():
                nn.init.normal_(weight, std=0.5 * weight.shape[-1] ** -0.5)
            layer.mixture.gate.register_forward_hook(balance_experts)


def draw_masks(blocks: Tensor) -> Tensor:
    """In each block: a random set, roughly all after a prefix, all, or none. (..., block length)"""
    length = blocks.shape[-1]
    positions = torch.arange(length)
    per_block = (*blocks.shape[:-1], 1)
    scattered = torch.rand(blocks.shape) < torch.rand(per_block)
    edge = torch.randint(length, per_block)
    ragged_end = edge + torch.randint(length, per_block)
    ragged = (positions >= edge) & (scattered | (positions == edge) | (positions >= ragged_end))
    pattern = torch.rand(per_block)
    return torch.where(pattern < 0.35, scattered, ragged & (pattern < 0.75)) | (pattern > 0.88)


def draw_drafts(blocks: Tensor) -> Tensor:
    """Some tokens are wrong: a neighbour, as after a wrong guess at a wording, or any other."""
    per_block = (*blocks.shape[:-1], 1)
    text = blocks.flatten(1)
    steps = torch.tensor([-2, -1, -1, 1, 1, 2])[torch.randint(6, text.shape)]
    near = text.gather(1, (torch.arange(text.shape[1]) + steps).clamp(0, text.shape[1] - 1))
    anywhere = text.flatten()[torch.randint(text.numel(), text.shape)]
    wrong = torch.where(torch.rand(text.shape) < 0.6, near, anywhere).view_as(blocks)
    rate = MAX_WRONG_SHARE * torch.rand(per_block) * (torch.rand(per_block) < DRAFT_SHARE)
    return torch.where(torch.rand(blocks.shape) < rate, wrong, blocks)


def training_mask(clean: Tensor, noisy: Tensor) -> Tensor:
    """Who sees whom, given the block of each clean token and then of each noisy one."""
    blocks = torch.cat([clean, noisy])
    is_noisy = torch.arange(len(blocks)) >= len(clean)
    sees_its_block = (blocks == blocks[:, None]) & (is_noisy == is_noisy[:, None])
    return sees_its_block | (~is_noisy & (blocks < blocks[:, None]))


class Trainer:
    def __init__(self, task: GeneratedTask, gen_length: int, seed: int) -> None:
        torch.manual_seed(seed)
        self.task = task
        self.gen_length = gen_length
        self.random = Random(seed)
        texts = (text for _ in range(TRAINING_EXAMPLES) for text in self._texts())
        mask = str(LLADA2.mask_token)
        self.tokenizer: Any = train_tokenizer(texts, mask)
        self.mask_id = self.tokenizer.get_vocab()[mask]
        self.config = llada2_config(vocabulary_size(self.tokenizer), self.tokenizer.eos_token_id)
        self.network = Transformer(read_llada2(self.config).architecture).in_precision(torch.float)
        initialise(self.network, number_values(self.tokenizer))
        self._waiting: dict[int, list[list[int]]] = defaultdict(list)

    def _texts(self) -> tuple[str, str]:
        row = self.task.training_row(self.random)
        return self.task.render(row, []), self.task.worked_answer(row, self.random)

    def _examples(self, block_length: int) -> tuple[Tensor, int]:
        """Texts of whole blocks, and the length that all their prompts have."""
        encode = self.tokenizer.backend_tokenizer.encode
        while True:
            prompt, answer = self._texts()
            ids = encode(START + prompt + END_OF_TURN).ids
            self._waiting[len(ids)].append(ids + encode(answer + END_OF_TURN).ids)
            if len(self._waiting[len(ids)]) == EXAMPLES_PER_STEP:
                break
        length = math.ceil((len(ids) + self.gen_length) / block_length) * block_length
        padding = [self.tokenizer.eos_token_id] * length
        texts = [(text + padding)[:length] for text in self._waiting.pop(len(ids))]
        return torch.tensor(texts), len(ids)

    def _logits(self, clean: Tensor, noisy: Tensor, block_length: int) -> Tensor:
        """All blocks train in one pass. `noisy` holds the last positions of the text."""
        network = self.network
        count, length = clean.shape
        before = torch.arange(length - block_length)
        live = torch.arange(length - noisy.shape[1], length)
        tokens = torch.cat([clean[:, before], noisy], dim=1)
        mask = training_mask(before // block_length, live // block_length)
        positions = torch.cat([before, live]).repeat(count)
        rows = torch.arange(tokens.numel()).view_as(tokens)[:, len(before) :].flatten()
        all_rows = slice(tokens.numel())
        whole = Group(all_rows, all_rows, count, mask=mask)
        wanted = Group(slice(len(rows)), all_rows, count, mask=mask[len(before) :])
        points = PlainPass([whole], [wanted], rows)
        return network.head(network.through_layers(tokens.flatten(), positions, points))

    def loss(self) -> Tensor:
        block_length = self.random.choice(BLOCK_LENGTHS)
        clean, prompt_length = self._examples(block_length)
        first = prompt_length // block_length * block_length
        blocks = clean[:, first:].unflatten(1, (-1, block_length))
        is_answer = (torch.arange(first, clean.shape[1]) >= prompt_length).view(-1, block_length)
        masked = draw_masks(blocks) & is_answer
        drafts = torch.where(is_answer, draw_drafts(blocks), blocks)
        noisy = drafts.masked_fill(masked, self.mask_id)
        token_weights = torch.where(noisy == blocks, KEPT_WEIGHT, 1.0) * is_answer
        # The leftmost masks of a block can be known, and the later ones are mostly guesses.
        masks_before = masked.cumsum(dim=-1) - 1
        weights = torch.where(masked, 1 / (1 + masks_before / 6), token_weights).flatten()
        logits = self._logits(clean, noisy.flatten(1), block_length)
        losses = functional.cross_entropy(logits, blocks.flatten(), reduction="none")
        return (losses * weights).sum() / weights.sum()

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        tensors = {
            name: view.clone() if name.endswith("expert_bias") else view.bfloat16()
            for name, view in checkpoint_tensors(self.network, LLADA2).items()
        }
        save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
        (folder / "config.json").write_text(json.dumps(self.config, indent=2) + "\n")
        self.tokenizer.save_pretrained(folder, save_jinja_files=False)


def train(task: GeneratedTask, gen_length: int, folder: Path, steps: int, seed: int) -> None:
    trainer = Trainer(task, gen_length, seed)
    network = trainer.network
    optimise(network, network.layers, trainer.loss, lambda: trainer.save(folder), steps)
